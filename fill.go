package levee

import (
	"fmt"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/flight"
	"github.com/levee/levee/internal/local"
	"github.com/levee/levee/internal/pipe"
	"github.com/levee/levee/internal/record"
	"github.com/levee/levee/internal/wire"
)

// fill stores what a load found, through the fence, and then answers its callers.
func (c *Cache[K, V]) fill(jobs []*job[K, V], values map[K]V, began clock.Instant) {
	answers := make([]flight.Answer[V], len(jobs))
	changes := make([]flight.Change, len(jobs))
	var calls []*pipe.Call
	for i, j := range jobs {
		born := began
		if j.leased() {
			born = j.lease.Anchor.Local // the instant that other processes will count from
		}
		value, found := values[j.Key]
		e, err := c.newEntry(j.Key, value, !found, born, c.lagEnd(j))
		answers[i], changes[i] = flight.Answer[V]{Entry: e, Source: flight.Origin, Err: err}, flight.Drop

		var data []byte
		shareable := err == nil && e.TTL > 0
		if shareable {
			data, err = c.encode(e)
			if shareable = err == nil; shareable || c.cfg.LocalBytes == 0 {
				changes[i] = flight.Store
			}
		}
		switch {
		case !j.leased():
			continue
		case shareable:
			j.call = c.records.Fill(j.id, j.lease, c.stored(e, data))
		default:
			j.call = c.records.Discard(j.id, j.lease)
		}
		calls = append(calls, j.call)
	}
	if len(calls) > 0 {
		c.pipe.Send(calls...)
	}

	for i, j := range jobs {
		// A refusal means a write that this process may not have heard of yet. After
		// an error nothing is known, and the local fence has to do alone.
		if j.leased() {
			if accepted, err := record.Accepted(j.call); err == nil && !accepted {
				c.count.refusedFills.Add(1)
				changes[i] = flight.Leave
			}
		}
		c.retries.forget(j.Key)
		j.End(answers[i], changes[i])
	}
}

// abandon gives back the jobs' leases and then fails them, so that a caller who
// tries again at once does not find its own lease in the way.
func (c *Cache[K, V]) abandon(jobs []*job[K, V], news wire.Kind, err error) {
	var calls []*pipe.Call
	for _, j := range jobs {
		if j.leased() {
			calls = append(calls, c.records.Release(j.id, j.lease, news))
		}
	}
	if len(calls) > 0 {
		c.pipe.Send(calls...)
	}
	for _, call := range calls {
		call.Wait(nil) // a lease that stays runs out
	}
	failAll(jobs, err)
}

var errTooLarge = fmt.Errorf("the encoded value is larger than %d MiB", record.MaxValue>>20)

// encode returns e's value as Redis stores it, if anything needs that, and notes its size.
func (c *Cache[K, V]) encode(e *local.Entry[V]) ([]byte, error) {
	if e.Absent || c.topic == nil && c.cfg.LocalBytes == 0 {
		return nil, nil
	}
	data, err := safely("the Codec", func() ([]byte, error) { return c.cfg.Codec.Marshal(e.Value) })
	if err == nil && len(data) > record.MaxValue {
		err = errTooLarge
	}
	if err != nil {
		c.count.unstorable.Add(1)
		c.logUnstorable.Do(func() { c.cfg.Logger.Warn("levee: a value cannot be stored, so each process loads it", "error", err) })
		return nil, err
	}
	e.Size = uint32(len(data))
	if c.records != nil {
		c.records.NoteSize(len(data))
	}
	return data, nil
}

// stored is e as a record holds it.
func (c *Cache[K, V]) stored(e *local.Entry[V], data []byte) record.Value {
	return record.Value{
		Born: e.Born, Fresh: e.Fresh, Keep: past(e, c.staleWindow()), TTL: e.TTL,
		Absent: e.Absent, Lagging: e.Lagging, Data: data,
	}
}

// decode is the inverse of encode and stored.
func (c *Cache[K, V]) decode(key K, v record.Value) (*local.Entry[V], error) {
	e := &local.Entry[V]{Born: v.Born, Fresh: v.Fresh, TTL: v.TTL, Absent: v.Absent, Lagging: v.Lagging}
	if !v.Absent {
		var err error
		if e.Value, err = safely("the Codec", func() (V, error) { return c.cfg.Codec.Unmarshal(v.Data) }); err != nil {
			return nil, err
		}
		e.Size = uint32(min(len(v.Data), record.MaxValue))
		c.records.NoteSize(len(v.Data))
	}
	c.holdToOwnTTL(e)
	c.schedule(key, e)
	return e, nil
}
