// Package remote is the tier in Redis: the record of each cache key, its format, and
// the scripts that change it. docs/formats.md describes the format.
//
// A record is one hash, so that every step touches one Cluster slot and one DEL
// undoes everything: the value of each version, and the lease that fences fills.
//
// A cache without a Store has a Tier too. It acts as one whose Redis may never be
// asked, so the read path needs no second form.
package remote

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/levee/levee/internal/codec"
	"github.com/levee/levee/internal/guard"
	"github.com/levee/levee/internal/local"
	"github.com/levee/levee/internal/pipe"
	"github.com/levee/levee/internal/tags"
	"github.com/levee/levee/internal/wire"
)

// Config sets up a Tier.
type Config[V any] struct {
	Topic Topic
	Tags  tags.Source
	Codec codec.Codec[V]
	// NeedsSizes has values encoded even without a Store, to learn their size.
	NeedsSizes bool
	Log        *slog.Logger

	// The rest is zero without a Store.
	Pipe       *pipe.Pipe
	Names      wire.Cache
	Version    string
	HasTags    bool // Config.Tags is set
	LeaseTTL   time.Duration
	ReplicaLag time.Duration
	Slides     bool // Slide may be called
}

// A Tier is one version of one cache's records.
//
// Its methods that return a call do not send it, so that the calls of many keys can
// share a pipeline. They return nil if there is nothing to send.
type Tier[V any] struct {
	cfg       Config[V]
	prefix    string // of every record's key
	fields    [3]any // that a read asks for: the header, the value and the lease
	valueSize pipe.SizeEstimate
	unmarshal func(data []byte, into *V) error
	sizeOf    func(data []byte) int // of the value in memory

	create, lease, fill, release *pipe.BatchScript
	renewer                      renewer

	rejections             *rejections
	unreadable, unstorable atomic.Uint64
	// Traffic decides how often these happen, so each is logged now and then.
	logUnreadable, logUnstorable rate.Sometimes
}

// New returns a tier.
func New[V any](cfg Config[V]) *Tier[V] {
	if cfg.HasTags {
		cfg.Version += taggedSuffix
	}
	header, value, prefix := "h:"+cfg.Version, "v:"+cfg.Version, cfg.Names.Record("")
	channel, leaseMs := cfg.Names.Channel, milliseconds(cfg.LeaseTTL)
	rejections := newRejections(cfg.Pipe, cfg.Names.Prefix, cfg.Log)
	return &Tier[V]{
		cfg: cfg, prefix: prefix, fields: [3]any{header, value, "lease"}, rejections: rejections,
		unmarshal: codec.DecoderOf(cfg.Codec), sizeOf: codec.SizerOf(cfg.Codec),

		renewer: renewer{pipe: cfg.Pipe, script: renewScript.Batched(leaseMs).Witnessed(rejections), every: cfg.LeaseTTL / 3},

		create:  createScript.Batched(leaseMs).Witnessed(rejections),
		lease:   leaseScript.Batched(header, value, leaseMs).Witnessed(rejections),
		fill:    fillScript.Batched(header, value, channel, cfg.Names.Message(wire.Released, ""), len(prefix)+1).Witnessed(rejections),
		release: releaseScript.Batched(header, value, channel).Witnessed(rejections),

		logUnreadable: rate.Sometimes{Interval: time.Minute}, logUnstorable: rate.Sometimes{Interval: time.Minute},
	}
}

func milliseconds(d time.Duration) int64 {
	if d <= 0 {
		return 0
	}
	return (d - 1).Milliseconds() + 1
}

// A Key names one record.
type Key struct {
	name    string
	idStart int
}

// Key returns the key of the record for the cache key with the given text.
func (t *Tier[V]) Key(text []byte) Key { return Key{t.prefix + string(text), len(t.prefix)} }

// ID returns the text of the cache key.
func (k Key) ID() string { return k.name[k.idStart:] }

// Exists reports whether the cache has a Store.
func (t *Tier[V]) Exists() bool { return t.cfg.Pipe != nil }

// Ready is closed once the first attempt to reach Redis has ended.
func (t *Tier[V]) Ready() <-chan struct{} { return t.cfg.Topic.Ready() }

// Linked reports whether this process would now hear of the end of a lease.
func (t *Tier[V]) Linked() bool { return t.cfg.Topic.Linked() }

// Available reports whether Redis can be asked for the key now.
func (t *Tier[V]) Available(key Key) bool {
	_, ok := t.cfg.Topic.Readable(key.ID())
	return ok && t.cfg.Pipe.Up(key.name)
}

// LeaseTTL is how long a lease lasts unless it is renewed.
func (t *Tier[V]) LeaseTTL() time.Duration { return t.cfg.LeaseTTL }

// Timeout is the Store's. The times of a record that has been read err by less than this.
func (t *Tier[V]) Timeout() time.Duration { return t.cfg.Pipe.Timeout() }

// Send sends calls and returns at once.
func (t *Tier[V]) Send(calls ...*pipe.Call) { t.cfg.Pipe.Send(calls...) }

// SendRead sends the call from Read, for a caller who will wait for it until ctx ends.
func (t *Tier[V]) SendRead(ctx context.Context, call *pipe.Call) { t.cfg.Pipe.SendRead(ctx, call) }

// Failures counts the records that could not be read, and the values that could not be stored.
func (t *Tier[V]) Failures() (unreadable, unstorable uint64) {
	return t.unreadable.Load(), t.unstorable.Load()
}

var errTooLarge = fmt.Errorf("the encoded value is larger than %d MiB", MaxValue>>20)

// Encode returns e's value as Redis stores it, if anything needs that, and sets e's size.
func (t *Tier[V]) Encode(e *local.Entry[V]) ([]byte, error) {
	if e.Absent || !t.Exists() && !t.cfg.NeedsSizes {
		return nil, nil
	}
	data, err := guard.Call("the Codec", func() ([]byte, error) { return t.cfg.Codec.Marshal(e.Value) })
	if err == nil && len(data) > MaxValue {
		err = errTooLarge
	}
	if err != nil {
		if loss, ok := errors.AsType[*codec.LossError](err); ok {
			e.Size = uint32(min(loss.Size, math.MaxInt32)) // the local tier has the value itself, and can keep it
		}
		t.NoteUnstorable(err)
		return nil, err
	}
	e.Size = uint32(t.sizeOf(data))
	t.valueSize.Note(len(data))
	return data, nil
}

// NoteUnstorable counts and logs a value that is kept out of Redis.
func (t *Tier[V]) NoteUnstorable(reason error) {
	t.unstorable.Add(1)
	t.logUnstorable.Do(func() { t.cfg.Log.Warn("levee: a value cannot be stored, so each process loads it", "error", reason) })
}

func (t *Tier[V]) decode(v Value, set *tags.Set) (*local.Entry[V], error) {
	e := local.NewEntry[V](set)
	e.Born, e.Fresh, e.TTL, e.Absent, e.Lagging = v.Born, v.Fresh, v.TTL, v.Absent, v.Lagging
	if v.Absent {
		return e, nil
	}
	if err := guard.Do("the Codec", func() error { return t.unmarshal(v.Data, &e.Value) }); err != nil {
		return nil, err
	}
	e.Size = uint32(min(t.sizeOf(v.Data), math.MaxInt32))
	return e, nil
}

func (t *Tier[V]) noteUnreadable(err error) {
	t.unreadable.Add(1)
	t.logUnreadable.Do(func() {
		t.cfg.Log.Warn("levee: a record in Redis cannot be read and will be reloaded; if the value's type has changed, change Version", "error", err)
	})
}
