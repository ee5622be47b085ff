package checker

import (
	"slices"
	"sync"
	"time"
)

// A suspect is a key that a fault was meant to leave outdated in one process. Random
// traffic might write it again before it read it.
type suspect struct {
	*process
	cell
	reads int // that are still to be made
}

// suspect has p read the cells after this episode, and after the next, when ReplicaLag is up too.
func (r *run) suspect(p *process, cells ...cell) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, at := range cells {
		r.suspects = append(r.suspects, suspect{p, at, 2})
	}
}

func (r *run) readSuspects() {
	for i := range r.suspects {
		s := &r.suspects[i]
		if s.reads--; !s.stopping.Load() {
			r.answered(s.process, s.cell, 100*ms)
		}
	}
	r.suspects = slices.DeleteFunc(r.suspects, func(s suspect) bool { return s.reads == 0 })
}

// peerOf returns another process than p.
func (r *run) peerOf(p *process) *process {
	return r.fleet[(p.place+1)%len(r.fleet)]
}

// seldomRead returns a key that is different for each process, so that overlapping
// faults do not repair each other's damage.
func (r *run) seldomRead(s *setup, p *process) cell {
	return cell{s, s.keys*4/5 + p.place}
}

// seldomTagged is seldomRead for a key that has tags.
func (r *run) seldomTagged(s *setup, p *process) cell {
	return cell{s, (s.keys*4/5 - 2*(p.place+1)) | 1}
}

// plantCopies has p read some keys, and returns a function with which a peer writes them.
func (r *run) plantCopies(p *process) (outdate func()) {
	cells := []cell{r.seldomRead(setups[0], p), r.seldomRead(filtered, p)}
	for _, at := range cells {
		r.answered(p, at, 100*ms)
	}
	outdateDerived := r.plantDerived(p)
	return func() {
		for _, at := range cells {
			r.invalidate(r.peerOf(p), at.cache, at.key)
		}
		r.suspect(p, cells...)
		r.outrunReplica(p, r.seldomRead(replicated, p))()
		outdateDerived()
	}
}

// plantDerived is the part of plantCopies that is about tags and the caches built on others.
func (r *run) plantDerived(p *process) (outdate func()) {
	if !r.shape.derived {
		return func() {}
	}
	outdateInput, outdateRecord, outdateTag := r.plantInput(p), r.plantRecord(p), r.plantTagged(p)
	return func() {
		r.outrunReplica(p, r.seldomTagged(replicated, p))()
		outdateInput()
		outdateRecord()
		outdateTag() // last, as each of those reads has p catch up
	}
}

// plantInput has p read a row, and returns a function with which a peer writes it and p then
// builds on it. The peer reads what p has put in Redis.
func (r *run) plantInput(p *process) (outdate func()) {
	at, peer := r.seldomRead(pages, p), r.peerOf(p)
	r.answered(p, cell{pages.builtOn, at.key}, 100*ms)
	return func() {
		r.invalidate(peer, pages.builtOn, at.key)
		r.answered(p, at, 50*ms)
		r.suspect(peer, at)
	}
}

// plantRecord puts a row in Redis, and returns a function with which a peer invalidates its tag,
// which leaves the record there, and p then reads it with SkipLocal.
func (r *run) plantRecord(p *process) (outdate func()) {
	at, peer := r.seldomTagged(batched, p), r.peerOf(p)
	r.answered(peer, at, 100*ms)
	return func() {
		r.invalidateTag(peer, at)
		ctx, c, done := r.begin(p, 50*ms, false)
		defer done()
		c.options.SkipLocal = true
		_ = r.lookup(ctx, p, c, at) // the rules judge it
	}
}

// plantTagged has p read a value that is built on a row, and returns a function with which
// a peer invalidates only the row's tag.
func (r *run) plantTagged(p *process) (outdate func()) {
	built := r.seldomTagged(pages, p)
	row := cell{pages.builtOn, built.key}
	r.answered(r.peerOf(p), built, 100*ms) // the fault could keep a fill of p's from Redis
	r.answered(p, built, 100*ms)
	return func() {
		r.invalidateTag(r.peerOf(p), row)
		r.suspect(p, built, row)
	}
}

// outrunReplica has the process without ReplicaLag write a row, and returns a function with
// which p loads it before the replica has it. If p is that writer, its peer loads.
func (r *run) outrunReplica(p *process, at cell) (load func()) {
	reader, writer := p, r.fleet[writerPlace]
	if reader == writer {
		reader = r.peerOf(p)
	}
	if at.tagged() {
		r.invalidateTag(writer, at)
	} else {
		r.invalidate(writer, at.cache, at.key)
	}
	return func() {
		r.answered(reader, at, 50*ms)
		r.suspect(reader, at)
	}
}

// outrunReplicaOften makes sure of enough old rows from the replica. Under traffic, most
// are written again before their lag is up.
func (r *run) outrunReplicaOften() {
	for key := replicated.keys / 2; key < replicated.keys*4/5; key++ {
		r.outrunReplica(r.fleet[0], cell{replicated, key})()
	}
}

// loadBetweenSteps is for a Cluster, where a write removes its records and then appends its
// entry. It holds the entry up while a peer loads the replica's old rows.
func (r *run) loadBetweenSteps() {
	writer := r.fleet[writerPlace]
	reader, keys := r.peerOf(writer), []int{0, 1, 2, 3, 4, 5} // enough to have some on other shards than the journal's
	writer.links[0].Freeze()
	var writing sync.WaitGroup
	writing.Go(func() { r.invalidate(writer, replicated, keys...) })
	time.Sleep(20 * ms)
	for _, key := range keys {
		r.answered(reader, cell{replicated, key}, 20*ms)
		r.suspect(reader, cell{replicated, key})
	}
	time.Sleep(20 * ms) // for the fills
	writer.links[0].Heal()
	writing.Wait()
}

// missClear has p read a key, lose its link, and miss a peer's InvalidateAll.
//
// This cannot show that an evicted generation is replaced by a new one. That matters only once
// every process that knew it has gone, and this fleet always has a survivor. Package levee
// has TestNoEvictionUndoesInvalidateAll for it.
func (r *run) missClear(p *process) (heal func()) {
	at := r.seldomRead(setups[0], p)
	r.answered(p, at, 100*ms)
	heal = r.spoil(cutLink, p, 0)
	ctx, c, done := r.begin(r.peerOf(p), time.Second, false)
	defer done()
	r.write(ctx, r.peerOf(p), c, "InvalidateAll", at.cache, []int{at.key})
	r.suspect(p, at)
	return heal
}
