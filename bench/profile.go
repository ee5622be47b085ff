package main

import (
	"errors"
	"os"
	"runtime"
	"runtime/pprof"
)

// profiles holds the files that are still to be written.
type profiles struct{ cpu, heap *os.File }

// startProfiles creates both files now, so that a bad path does not cost a run.
func startProfiles(cpuPath, heapPath string) (p *profiles, err error) {
	p = new(profiles)
	if heapPath != "" {
		if p.heap, err = os.Create(heapPath); err != nil {
			return nil, err
		}
	}
	if cpuPath != "" {
		if p.cpu, err = os.Create(cpuPath); err == nil {
			err = pprof.StartCPUProfile(p.cpu)
		}
	}
	if err != nil {
		return nil, errors.Join(err, p.stop())
	}
	return p, nil
}

// writeHeap acts on its first call only. The memory measurement calls it while
// the tier is full, since at the end of a run nothing of interest is in use.
func (p *profiles) writeHeap() error {
	file := p.heap
	if file == nil {
		return nil
	}
	p.heap = nil
	runtime.GC() // a profile is as of the last collection
	return errors.Join(pprof.WriteHeapProfile(file), file.Close())
}

func (p *profiles) stop() (err error) {
	if p.cpu != nil {
		pprof.StopCPUProfile()
		err = p.cpu.Close()
	}
	return errors.Join(err, p.writeHeap())
}
