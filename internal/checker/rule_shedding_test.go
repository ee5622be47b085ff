package checker

import (
	"fmt"
	"time"
)

// judgeShedding wants a full budget behind each load that was shed for waiting MaxWait.
// During that wait, loaders must have held the process's permits for at least half of
// the time. A permit that is held for anything else does the database no good.
//
// A full queue is not judged: one burst can fill it before any load has begun.
func (v *verdict) judgeShedding() {
	for process, samples := range v.samples {
		for i := 1; i < len(samples); i++ {
			if samples[i].shed > samples[i-1].shed {
				v.judgeShed(process, samples[:i+1], samples[i+1:])
			}
		}
	}
}

// judgeShed judges what was shed between the last two of samples, which later follows.
func (v *verdict) judgeShed(process int, samples, later []sample) {
	last := samples[len(samples)-1]
	// Whenever the load was shed between those samples, it was waiting throughout this.
	wait := span{last.end - maxWait, samples[len(samples)-2].start}
	share, first := last.share, len(samples)-1
	for first > 0 && samples[first].start > wait.start {
		first--
		share = min(share, samples[first].share)
	}
	// Promise 6 lets a Redis that stops answering cost one Timeout, which is most of MaxWait.
	// A silence that begins late in the wait is counted as an outage only after the shedding.
	outages := last.outages
	for _, s := range later {
		if s.start > last.end+storeTimeout {
			break
		}
		outages = s.outages
	}
	if samples[first].outages != outages || v.stalled(wait) > 0 || wait.end-wait.start < maxWait/2 {
		return
	}

	var used time.Duration
	for _, l := range v.loads {
		if held := (span{l.entered, l.end}); l.process == process && held.overlaps(wait) {
			used += min(held.end, wait.end) - max(held.start, wait.start)
		}
	}
	available := time.Duration(share) * (wait.end - wait.start)
	if v.checks[shedOnlyIfFull]++; used < available/2 {
		v.violate(shedOnlyIfFull, fmt.Sprintf("loaders used %d%% of the process's %d permits", 100*used/available, share),
			event{wait.start, fmt.Sprintf("%v process %d: a load waits for a permit", wait, process)},
			event{wait.end, fmt.Sprintf("%v process %d: it has been shed", last.span, process)})
	}
}
