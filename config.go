package levee

import (
	"cmp"
	"context"
	"log/slog"
	"math"
	"time"
)

// Config sets up a [Cache]. Name, TTL and one of the loaders are required.
//
// K is a string, an integer, a bool, a byte array, a type with MarshalText and UnmarshalText,
// or a struct of such exported fields. Two keys never share an encoding.
type Config[K comparable, V any] struct {
	// Name is the same in every process that shares the cache.
	Name string
	// Load reads one key from the origin. It returns ErrNotFound or sql.ErrNoRows
	// for a key that has no value.
	//
	// It may read other caches, or call [Origin.Do]. Pass on ctx, so that the inner load can
	// borrow this one's permit when no other is free. If the loader stops waiting, a load on
	// its permit is cancelled, and starts again for any other callers of that key.
	//
	// In a fleet, ctx is also cancelled if the process loses the permit. The key is then
	// loaded again, and its readers only wait longer.
	Load func(ctx context.Context, key K) (V, error)
	// LoadMany reads several. A key that it leaves out is not found. To fail only some
	// keys, it returns a map that is not nil along with a *BatchError[K] that names them.
	// Any other error fails the whole batch, and so does a *BatchError with a nil map or with
	// keys from outside the batch. If it passes on the error of another cache's GetMany, the
	// keys that it has left out fail too, as it may not have come to them.
	//
	// A row that it returns under another key than it was asked for is ignored, with one warning.
	LoadMany func(ctx context.Context, keys []K) (map[K]V, error)
	// MaxBatch is the most keys in one call of LoadMany. The default is 500.
	MaxBatch int
	// Store shares the cache between processes. Without one the cache lives in this
	// process alone, and works under testing/synctest.
	Store *Store
	// Origin is the budget that loads run under. The default is a private Origin
	// with every default.
	Origin *Origin

	// LoadContext copies values from the context of the caller who started a load,
	// such as a trace, to the load's own. A load serves many callers, so without
	// this it has none of their values: no transaction and no tenant. It is called
	// before the caller's read returns, so a framework may reuse its contexts.
	LoadContext func(load, caller context.Context) context.Context

	// TTL is the oldest that a fresh value may be, counted from when its load began.
	TTL time.Duration
	// TTLFunc gives each value a TTL of its own in place of TTL. A value whose TTL
	// is zero or less is not cached. It is also asked about each value read from Redis,
	// which another process may have given a longer TTL.
	TTLFunc func(key K, value V) time.Duration
	// Jitter shortens each TTL by a random share, up to this, so that keys filled
	// together do not expire together. The default is 0.1.
	Jitter float64
	// NotFoundTTL is the TTL of a not-found. The default is the lesser of TTL and 30 s.
	NotFoundTTL time.Duration
	// RefreshAhead is the last share of the TTL, in which a read reloads the key in
	// the background. The default is 0.1.
	RefreshAhead float64
	// StaleWhileRevalidate is how long past its TTL a value is served at once, while
	// one process reloads it.
	StaleWhileRevalidate time.Duration
	// StaleIfError is how long past its TTL a value is served when the origin fails,
	// has no permit free, or outlasts the caller's deadline.
	StaleIfError time.Duration
	// SlideUpTo lets reads push a value's expiry out to a TTL from the read, until it
	// is this old. Only a read in the second half of the TTL does so, so a key lasts from
	// half a TTL to a whole one after its last read.
	SlideUpTo time.Duration
	// ReplicaLag is how far the loader's database may be behind a write. A load
	// begun this soon after a write is kept only until that time is up. A process that
	// only writes need not set it. A value that is built on one of those, in another cache,
	// lasts no longer.
	ReplicaLag time.Duration

	// Tags names what a value depends on, or a not-found if found is false. [Store.InvalidateTags]
	// invalidates every entry that has a tag. An entry also has the tags of all that its loader
	// has read from other caches. One with an empty tag, a tag of over 256 bytes, or over 1,024
	// tags in all is returned and logged, but not cached.
	//
	// One call of LoadMany gives all the tags that it meets to each of its keys; lower MaxBatch
	// if that passes the limit. Keep caches that pass on tags on one Store. Otherwise the outer
	// value stays out of Redis, its pin is reloaded only by a read or its TTL, and it misses a
	// tag that the inner Store has missed.
	Tags func(key K, value V, found bool) []string

	// LocalSize is the most values in the local tier. The default is 100,000.
	// Not-founds are kept apart, up to a tenth as many. With Off there is no tier.
	LocalSize int
	// LocalBytes bounds the local tier by the encoded size of its values instead.
	LocalBytes int64
	// Weigh gives a value's size in memory for LocalBytes, in place of its encoded size.
	// Set it if the two differ much, as when your own Codec compresses.
	Weigh func(key K, value V) int64
	// LocalTTL is how long a local copy is used before Redis is asked again.
	// The default is one minute. With Off, it is used until the value expires.
	LocalTTL time.Duration

	// ValidKey refuses keys that cannot exist, before they cost anything. It is called
	// on each local miss.
	ValidKey func(key K) bool
	// Filter refuses keys that do not exist, with [ErrNotFound].
	Filter *Filter[K]
	// Fallback is the last resort when a load fails or is shed and there is no stale
	// copy. Its result is never cached, and it is not called for a not-found.
	Fallback func(ctx context.Context, key K, err error) (V, error)
	// Locker orders the loads of a key between processes, also while Redis is down.
	// Safety does not rest on it: if it fails, the load goes ahead.
	Locker Locker

	// Audit is how many cached values a second this process compares with the origin, from
	// 0.001 to 1,000. It is off by default. The values are a sample of the hits, and each costs
	// a load at the lowest priority, or two if it differs. A difference that no write explains
	// within about six seconds counts in [Stats.AuditMismatches], and its key is logged and
	// invalidated. The loader must give the same value for the same row, whoever asks.
	//
	// A value that differs is loaded again after a second and ReplicaLag, and counts only if no
	// write has come 5 s after that. Another process's repair is such a write, so the count is a
	// lower bound. Nothing is judged while the link to Redis is down, or if the two loads differ.
	//
	// Besides a forgotten write, these count too: a write that is later than that, the race of
	// two Sets, a loader whose result depends on its caller or on the order of unsorted rows, a
	// caller that changes a shared value, and an outer cache that relies on its TTL.
	Audit float64

	// Codec encodes values for Redis. The default is JSON, with string and []byte
	// stored as they are. With a Store, New refuses a V that JSON would change, by
	// its unexported, "-" or interface fields, unless Codec is set. Any other value that
	// JSON would change is kept out of Redis, counted and logged, as is one of over 8 MiB.
	Codec Codec[V]
	// Version names the shape of V and its Codec; change it when they do, or use [ShapeOf].
	// Each version keeps a value of its own, and a write clears them all.
	Version string
	// Clone copies a value for each caller. Without it callers share values, and
	// must not change them.
	Clone func(V) V
	// Logger is slog.Default() by default.
	Logger *slog.Logger
}

// A Locker is a lock that processes share, such as the one in package zklock.
type Locker interface {
	// Lock waits until it holds the named lock, or ctx ends. unlock must not block
	// for long: nothing limits the number of goroutines that are in it.
	Lock(ctx context.Context, name string) (unlock func(), err error)
}

const maxNameLen = 200

// resolve fills in the defaults and checks the result. Afterwards a setting that
// is off is zero, or the greatest value if it is a limit.
func (cfg *Config[K, V]) resolve(p *problems) {
	switch {
	case cfg.Name == "":
		p.add("Name", "is required")
	case len(cfg.Name) > maxNameLen:
		p.add("Name", "is longer than %d bytes", maxNameLen)
	}
	if len(cfg.Version) > maxNameLen {
		p.add("Version", "is longer than %d bytes", maxNameLen)
	}
	if cfg.Load == nil && cfg.LoadMany == nil {
		p.add("Load", "or LoadMany is required")
	}
	if cfg.TTL <= 0 {
		p.add("TTL", "is required, and must be positive or Forever")
	}
	unitGiven(p, "TTL", cfg.TTL)
	if cfg.LocalBytes > 0 && cfg.LocalSize != 0 {
		p.add("LocalBytes", "and LocalSize are both set; use one")
	}
	if cfg.Weigh != nil && cfg.LocalBytes <= 0 {
		p.add("Weigh", "is set, and has no use without LocalBytes")
	}

	setting(p, "MaxBatch", &cfg.MaxBatch, 500, math.MaxInt)
	share(p, "Jitter", &cfg.Jitter, 0.1)
	share(p, "RefreshAhead", &cfg.RefreshAhead, 0.1)
	setting(p, "NotFoundTTL", &cfg.NotFoundTTL, min(cfg.TTL, 30*time.Second), 0)
	setting(p, "StaleWhileRevalidate", &cfg.StaleWhileRevalidate, 0, 0)
	setting(p, "StaleIfError", &cfg.StaleIfError, 0, 0)
	setting(p, "SlideUpTo", &cfg.SlideUpTo, 0, 0)
	if cfg.SlideUpTo > 0 && cfg.SlideUpTo <= cfg.TTL && cfg.TTLFunc == nil {
		p.add("SlideUpTo", "is %v; it must be longer than TTL", cfg.SlideUpTo)
	}
	setting(p, "ReplicaLag", &cfg.ReplicaLag, 0, 0)
	if cfg.ReplicaLag > 24*time.Hour {
		p.add("ReplicaLag", "is %v; it must be at most 24h", cfg.ReplicaLag)
	}
	setting(p, "LocalSize", &cfg.LocalSize, 100_000, 0)
	setting(p, "LocalBytes", &cfg.LocalBytes, 0, 0)
	setting(p, "LocalTTL", &cfg.LocalTTL, time.Minute, Forever)
	setting(p, "Audit", &cfg.Audit, 0, 0)
	if rate := cfg.Audit; rate > 0 && rate < minAudit || rate > maxAudit && !math.IsInf(rate, 0) {
		p.add("Audit", "is %v; it must be from %v to %v", rate, minAudit, maxAudit)
	}
	if cfg.Filter != nil {
		cfg.Filter = new(*cfg.Filter) // the caller's stays as it is
		cfg.Filter.resolve(p)
	}
	if cfg.LoadMany == nil {
		cfg.MaxBatch = 1
	}
	if cfg.Store == nil {
		cfg.LocalTTL = Forever // there is no Redis to ask
	}
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default()).With("cache", cfg.Name)
}

// weighsEncoding reports whether the local tier needs each value's encoded size.
func (cfg *Config[K, V]) weighsEncoding() bool { return cfg.LocalBytes > 0 && cfg.Weigh == nil }
