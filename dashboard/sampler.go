package dashboard

import (
	"context"
	"slices"
	"time"
)

const (
	// pollEvery is how often gauges and states are read. Connections and permits are
	// often held for milliseconds, and one look a second would miss most peaks.
	pollEvery = 50 * time.Millisecond
	// sampleEvery is how much time one point of a chart sums up.
	sampleEvery  = time.Second
	sampleMillis = instant(sampleEvery / time.Millisecond)
	maxSamples   = 300
)

// An instant is a time in Unix milliseconds.
type instant int64

// now follows the monotonic clock, so that samples stay in order if the wall clock is set.
func (d *Dashboard) now() instant { return d.instantOf(time.Now()) }

func (d *Dashboard) instantOf(t time.Time) instant {
	return instant(d.started.UnixMilli() + t.Sub(d.started).Milliseconds())
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// sampleOwn keeps the board of this process until ctx ends.
func (d *Dashboard) sampleOwn(ctx context.Context) {
	ticker := time.NewTicker(pollEvery)
	defer ticker.Stop()
	var sampled time.Duration
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		// By the clock and not by counting ticks, which a busy process drops.
		due := time.Since(d.started).Truncate(sampleEvery)
		d.own.mu.Lock()
		now := d.now()
		if d.own.poll(now); due > sampled {
			sampled = due
			d.own.sample(now)
		}
		d.own.mu.Unlock()
	}
}

// A span is the time that a sample covers. It is longer than sampleEvery when the
// process has stalled, so a rate is a count divided by the span.
type span struct {
	From instant `json:"from"`
	To   instant `json:"to"`
}

func (s span) end() instant { return s.To }

// A history is a ring of the last maxSamples samples.
type history[S interface{ end() instant }] struct {
	samples []S
	oldest  int
	upTo    instant // where the next sample begins
}

// until returns the span of the next sample, or false if it would be empty.
func (h *history[S]) until(now instant) (span, bool) { return span{h.upTo, now}, now > h.upTo }

func (h *history[S]) add(s S) {
	h.upTo = s.end()
	if len(h.samples) < maxSamples {
		h.samples = append(h.samples, s)
		return
	}
	h.samples[h.oldest] = s
	h.oldest = (h.oldest + 1) % maxSamples
}

// since copies the samples that end after t, oldest first.
func (h *history[S]) since(t instant) []S {
	recent := []S{}
	for _, part := range [][]S{h.samples[h.oldest:], h.samples[:h.oldest]} {
		if i := slices.IndexFunc(part, func(s S) bool { return s.end() > t }); i >= 0 {
			recent = append(recent, part[i:]...)
		}
	}
	return recent
}
