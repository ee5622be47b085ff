package levee

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/levee/levee/internal/errs"
)

const (
	// Off switches off a setting whose default is on.
	Off = -1
	// Forever is a TTL that never ends. Sums of durations saturate at it.
	Forever time.Duration = 1<<63 - 1
)

// problems collects what is wrong with a config, so that one error names every field.
type problems struct {
	config string
	errs   []error
}

func (p *problems) add(field, format string, args ...any) {
	p.errs = append(p.errs, &errs.Setting{Config: p.config, Field: field, Problem: fmt.Sprintf(format, args...)})
}

func (p *problems) err() error { return errors.Join(p.errs...) }

type number interface {
	~int | ~int64 | ~float64
}

// setting replaces zero by the default and Off by what stands for off inside
// levee, and refuses any other value that is not positive and finite.
func setting[T number](p *problems, field string, value *T, byDefault, off T) {
	switch {
	case *value == 0:
		*value = byDefault
	case *value == Off:
		*value = off
	case *value < 0 || math.IsNaN(float64(*value)) || math.IsInf(float64(*value), 0):
		p.add(field, "is %v; it must be positive, zero for the default, or Off", *value)
	}
}

// required is setting for a field that cannot be switched off.
func required[T number](p *problems, field string, value *T, byDefault T) {
	if *value == Off {
		p.add(field, "cannot be Off")
	}
	setting(p, field, value, byDefault, byDefault)
}

// share is setting for a fraction that must be less than 1.
func share(p *problems, field string, value *float64, byDefault float64) {
	if *value >= 1 {
		p.add(field, "is %v; it must be less than 1", *value)
		return
	}
	setting(p, field, value, byDefault, 0)
}

// unitGiven refuses a duration so short that it can only be a number without a unit.
func unitGiven(p *problems, field string, value time.Duration) {
	if value > 0 && value < time.Millisecond {
		p.add(field, "is %v; it must be at least 1ms (is a unit such as time.Second missing?)", value)
	}
}
