// Package backoff spaces out repeated tries.
package backoff

import "time"

// Doubling is a series of pauses that starts at First and doubles up to Max.
type Doubling struct{ First, Max time.Duration }

// After returns the pause that follows previous, which is zero before the first.
func (d Doubling) After(previous time.Duration) time.Duration {
	return min(max(2*previous, d.First), d.Max)
}
