package origin

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/levee/levee/internal/errs"
)

func newTestOrigin() *Origin {
	return New(Config{
		QueueConfig: QueueConfig{Limit: 1, MaxQueue: 10, MaxWait: time.Second},
		Timeout:     time.Second, BreakAt: 0.5, BreakFor: time.Second, Log: slog.New(slog.DiscardHandler),
	})
}

func returning(err error) func(context.Context) error {
	return func(context.Context) error { return err }
}

func TestLoadThatIgnoresItsTimeoutKeepsItsPermit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o, release := newTestOrigin(), make(chan struct{})
		err := o.Do(t.Context(), func(context.Context) error {
			<-release
			return nil
		})
		if s := o.Stats(); !errors.Is(err, context.DeadlineExceeded) || s.Running != 1 || s.Timeouts != 1 {
			t.Errorf("got %v and %+v", err, s)
		}
		close(release)
		synctest.Wait()
		if s := o.Stats(); s.Running != 0 {
			t.Errorf("the permit has not come back: %+v", s)
		}
	})
}

func TestBreakerOpensAndOneProbeClosesIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newTestOrigin()
		for range minLoads {
			_ = o.Do(t.Context(), returning(io.EOF))
		}
		if err := o.Do(t.Context(), returning(nil)); !errors.Is(err, errs.ErrOverloaded) || o.Healthy(&o.calls, nil) {
			t.Fatalf("got %v from an open breaker", err)
		}
		time.Sleep(time.Second)
		// The nested call is part of the probe, and borrows the only permit.
		err := o.Do(t.Context(), func(ctx context.Context) error { return o.Do(ctx, returning(nil)) })
		if s := o.Stats(); err != nil || s.BreakerOpen || s.BreakerOpenings != 1 || s.ShedBreakerOpen != 1 {
			t.Errorf("got %v and %+v", err, s)
		}
	})
}

func TestNotFoundIsNoFailure(t *testing.T) {
	o := newTestOrigin()
	for range 2 * minLoads {
		_ = o.Do(t.Context(), returning(errs.ErrNotFound))
	}
	if s := o.Stats(); s.Failures != 0 || s.Loads != 2*minLoads {
		t.Errorf("got %+v", s)
	}
}
