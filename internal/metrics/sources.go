package metrics

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/levee/levee"
	"github.com/levee/levee/follow"
)

// A Source has a name and stats of type S.
type Source[S any] interface {
	Name() string
	Stats() S
}

// Sources are what one collector reads.
//
// Those that share a name are merged into one series. Two series with the same
// labels would fail the whole scrape, and a suffix by position would give one
// origin's history to another when a deploy changes their order.
type Sources struct {
	store     *levee.Store
	origins   map[string][]*levee.Origin
	caches    map[string][]Source[levee.Stats]
	followers map[string][]Source[follow.Stats]
}

// NewSources leaves out what is nil, and counts once what is listed twice.
func NewSources[C Source[levee.Stats], F Source[follow.Stats]](store *levee.Store, origins []*levee.Origin, caches []C, followers []F) *Sources {
	return &Sources{
		store: store, origins: byName(origins),
		caches: byName(asSources[levee.Stats](caches)), followers: byName(asSources[follow.Stats](followers)),
	}
}

func asSources[S any, T Source[S]](list []T) []Source[S] {
	all := make([]Source[S], len(list))
	for i, source := range list {
		all[i] = source
	}
	return all
}

func byName[T interface{ Name() string }](sources []T) map[string][]T {
	groups := make(map[string][]T)
	for _, source := range sources {
		v := reflect.ValueOf(source)
		if !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
			continue
		}
		name := Text(source.Name())
		if name == "" {
			name = "default" // Prometheus takes an empty label for none
		}
		same := func(other T) bool { return v.Comparable() && v.Equal(reflect.ValueOf(other)) }
		if !slices.ContainsFunc(groups[name], same) {
			groups[name] = append(groups[name], source)
		}
	}
	return groups
}

// Text writes each byte that is not UTF-8 as \xNN. One such byte would fail a whole
// scrape or export, and a replacement character would make names alike.
func Text(s string) string {
	if utf8.ValidString(s) {
		return s
	}
	var b strings.Builder
	for s != "" {
		r, size := utf8.DecodeRuneInString(s)
		if r == utf8.RuneError && size == 1 {
			fmt.Fprintf(&b, `\x%02x`, s[0])
		} else {
			b.WriteString(s[:size])
		}
		s = s[size:]
	}
	return b.String()
}

// A Sample is the reading of one series.
type Sample struct {
	Metric *Metric
	Labels []string // the values of Metric.Labels
	Value  float64  // the sum, for a Histogram

	// A Histogram has Count durations, and AtMost[b] of them are within the bound b.
	Count  uint64
	AtMost map[float64]uint64
}

// Read calls Stats once on each source.
func (s *Sources) Read() (samples []Sample) {
	for name, caches := range s.caches {
		stats := statsOf[levee.Stats](caches)
		var filters []levee.FilterStats
		for _, one := range stats {
			if one.Filter.Enabled {
				filters = append(filters, one.Filter)
			}
		}
		samples = append(samples, loadDuration(stats, name))
		samples = append(samples, cacheTable.read(stats, name)...)
		samples = append(samples, filterTable.read(filters, name)...)
	}
	for name, origins := range s.origins {
		samples = append(samples, originTable.read(statsOf[levee.OriginStats](origins), name)...)
	}
	for name, followers := range s.followers {
		samples = append(samples, followerTable.read(statsOf[follow.Stats](followers), name)...)
	}
	if s.store != nil {
		samples = append(samples, storeTable.read([]levee.StoreStats{s.store.Stats()})...)
	}
	return samples
}

func statsOf[S any, T Source[S]](sources []T) (stats []S) {
	for _, source := range sources {
		stats = append(stats, source.Stats())
	}
	return stats
}

func (t table[S]) read(stats []S, labels ...string) (samples []Sample) {
	if len(stats) == 0 {
		return nil
	}
	for _, r := range t {
		for _, p := range r.parts {
			sample := Sample{Metric: r.Metric, Labels: labels, Value: p.read(stats[0])}
			for _, other := range stats[1:] {
				sample.Value = r.merge(sample.Value, p.read(other))
			}
			if p.label != "" {
				sample.Labels = append(slices.Clip(labels), p.label)
			}
			samples = append(samples, sample)
		}
	}
	return samples
}

// LoadBounds are the bounds of LoadDuration in seconds, the same as in [levee.Stats].
var LoadBounds = []float64{.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10}

func loadDuration(stats []levee.Stats, name string) Sample {
	sample := Sample{Metric: LoadDuration, Labels: []string{name}, AtMost: make(map[float64]uint64)}
	for _, s := range stats {
		sample.Value += s.LoadTimes.Sum.Seconds()
		for _, bucket := range s.LoadTimes.Buckets {
			sample.Count += bucket.Count
			for _, bound := range LoadBounds {
				if float64(bucket.UpTo)/float64(time.Second) <= bound {
					sample.AtMost[bound] += bucket.Count
				}
			}
		}
	}
	return sample
}
