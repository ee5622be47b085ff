package origin

import (
	"strconv"
	"testing"
	"time"

	"github.com/levee/levee/internal/clock"
)

func TestFailingKeysAreBoundedAndKeepTheOneThatFailsOften(t *testing.T) {
	var f failingKeys
	now, hot := clock.Now(), []string{"hot"}
	for i := range 10 * maxFailingKeys {
		now += 2
		f.note([]string{strconv.Itoa(i)}, report{began: now - 1, ended: now - 1})
		if repeat := f.note(hot, report{began: now, ended: now}) != 0; repeat != (i > 0) {
			t.Fatalf("the hot key was forgotten after %d others", i)
		}
	}
	if len(f) != maxFailingKeys || !f.refuses(hot, now, time.Second) {
		t.Errorf("%d keys are kept, and the hot one is %+v", len(f), f["hot"])
	}
}
