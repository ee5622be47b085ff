package miss

// This file turns a loaded row into an entry, and decides which tiers get it.

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/flight"
	"github.com/levee/levee/internal/guard"
	"github.com/levee/levee/internal/local"
	"github.com/levee/levee/internal/nested"
	"github.com/levee/levee/internal/tags"
)

// An outcome is what a load has come to for one key.
type outcome[V any] struct {
	entry *local.Entry[V]
	err   error

	loaded       bool // the loader gave a row or a not-found, so any older value is out of date
	loadFailed   bool // the loader ran and failed, which those who wait elsewhere are told
	builtOnStale bool // it gave one that is no better than the older value, and only its callers get it

	withheld  bool   // it is not for other processes, though the next load's may be
	shareable bool   // the entry is to be stored in Redis
	data      []byte // with this as its value
	change    flight.Change
}

func (o *outcome[V]) answer() flight.Answer[V] {
	return flight.Answer[V]{Entry: o.entry, Source: flight.Origin, BuiltOnStale: o.builtOnStale, Err: o.err}
}

// A basis is what the rows of one call of the loader rest on.
type basis struct {
	began   clock.Instant
	start   tags.Start
	inputs  nested.Inputs
	patient bool // the loader's reads waited for fresh values, so a stale one means a failure

	// A loader may read a replica. A write that came before the lease does not fence the fill, and
	// its message may not have arrived, so Redis is asked while the loader runs. These wait for the
	// answers, and report whether every write is known. They are nil if nothing was asked.
	keysConfirmed, tagsConfirmed func() bool
}

func (b *batch[K, V]) newBasis() *basis {
	s := &basis{began: clock.Now(), start: b.cfg.Tags.Start()}
	if b.cfg.Policy.Lag != nil && b.anyLeased() {
		tagsConfirmed := b.cfg.Tags.Confirm()
		s.keysConfirmed = sync.OnceValue(b.cfg.ConfirmWrites())
		s.tagsConfirmed = sync.OnceValue(func() bool { return tagsConfirmed(nil) })
	}
	return s
}

// unknownWrite returns the time of a write that this process may not know of.
func (s *basis) unknownWrite(confirmed func() bool, clearedAt func() clock.Instant) clock.Instant {
	if confirmed != nil && !confirmed() {
		return s.began
	}
	return clearedAt()
}

// lagEnd is until when the attempt's load may have missed a write, if it read a replica, or
// read a cache that had. set is the tags of its row.
func (b *batch[K, V]) lagEnd(a *attempt[K, V], s *basis, set *tags.Set) clock.Instant {
	var end clock.Instant
	if lag := b.cfg.Policy.Lag; lag != nil {
		end = lag.End(a.record.ID(), s.unknownWrite(s.keysConfirmed, b.cfg.FleetClearedAt))
		if a.record.Leased() {
			end = max(end, a.record.LagEnd()) // no journal has the writes of a process of format 1
		}
		if set != nil {
			unknown := s.unknownWrite(s.tagsConfirmed, b.cfg.Tags.ClearedAt)
			end = max(end, lag.After(max(unknown, set.InvalidatedAt())))
		}
	}
	if inner := s.inputs.LagEnd; inner != 0 && (end <= s.began || inner < end) {
		return max(inner, s.began+1)
	}
	return end
}

// TagsOf returns the tags of a value or a not-found that was made after start, from the given inputs.
func (r *Resolver[K, V]) TagsOf(key K, row Row[V], start tags.Start, read tags.Inherited) (*tags.Set, error) {
	var own []string
	if r.cfg.TagsOf != nil {
		if !row.Found {
			row = Row[V]{} // a loader may leave anything beside its error
		}
		var err error
		if own, err = guard.Call("Tags", func() ([]string, error) { return r.cfg.TagsOf(key, row.Value, row.Found), nil }); err != nil {
			return nil, err
		}
	}
	set := r.cfg.Tags.Table().Loaded(start, own, read)
	if set != nil {
		r.cfg.Tags.Follow() // they may all come from the cache of another Store
	}
	return set, nil
}

var errForeignTags = errors.New("it has inherited tags from a cache that is not on the same Store")

var errBuiltOnStale = errors.New("levee: the loader has read a stale copy or a Fallback from another cache")

// outcomeOf makes the entry for a row, and decides which tiers get it.
func (b *batch[K, V]) outcomeOf(a *attempt[K, V], row Row[V], s *basis) *outcome[V] {
	o, key := &outcome[V]{loaded: true, change: flight.Drop}, a.flight.Key
	set, err := b.TagsOf(key, row, s.start, s.inputs.Tags)
	if o.err = err; err == nil {
		o.entry, o.err = b.cfg.Policy.NewEntry(key, row.Value, !row.Found, set, a.record.BornAt(s.began), b.lagEnd(a, s, set))
	}
	if o.err == nil && s.inputs.Stale {
		if s.patient {
			b.cfg.Policy.Failures.Note(key, errBuiltOnStale)
		}
		o.entry.Fresh = o.entry.Born
		return &outcome[V]{entry: o.entry, builtOnStale: true, withheld: true}
	}

	b.cfg.Policy.Failures.Forget(key)
	switch {
	case o.err != nil || o.entry.TTL == 0:
	case set.Refusal() != nil:
		b.cfg.Remote.NoteUnstorable(set.Refusal())
		o.withheld = true
		o.entry.Fresh = o.entry.Born // so that no caller who comes later takes it from the flight
	case set.Outdated():
		o.withheld = true
	default:
		b.encode(o, key)
		if set.Foreign() && b.cfg.Remote.Exists() {
			b.cfg.Remote.NoteUnstorable(errForeignTags)
		}
		// Without a stamp, every reader would take its tags for invalidated.
		unstamped := set != nil && set.Stamp().Generation == 0
		o.withheld = !o.shareable || s.inputs.Unconfirmed || set.Foreign() || unstamped
		o.shareable = !o.withheld
	}
	return o
}

func (b *batch[K, V]) encode(o *outcome[V], key K) {
	data, err := b.cfg.Remote.Encode(o.entry)
	if o.err = b.cfg.Policy.Weigh(key, o.entry); o.err != nil {
		o.entry = nil
		return
	}
	if o.data, o.shareable = data, err == nil; o.shareable || !b.cfg.NeedsEncoding || o.entry.Size > 0 {
		o.change = flight.Store
	}
}

// NewEntry is outcomeOf for the value of a Set. It returns the entry and its encoded value.
func (r *Resolver[K, V]) NewEntry(ctx context.Context, key K, value V) (e *local.Entry[V], data []byte, err error) {
	if r.cfg.TagsOf != nil {
		select {
		case <-r.cfg.Remote.Ready(): // tags need a stamp
		case <-ctx.Done():
		}
	}
	set, err := r.TagsOf(key, Row[V]{Value: value, Found: true}, r.cfg.Tags.Start(), tags.Inherited{})
	if err := cmp.Or(err, set.Refusal()); err != nil {
		return nil, nil, err
	}
	if e, err = r.cfg.Policy.NewEntry(key, value, false, set, clock.Now(), 0); err != nil || e.TTL == 0 {
		return e, nil, err
	}
	data, err = r.cfg.Remote.Encode(e)
	return e, data, cmp.Or(err, r.cfg.Policy.Weigh(key, e))
}
