package compat

import (
	"testing"
	"time"
)

// patience bounds every wait. It is long because a busy machine is no reason to fail,
// and shorter than the service's LeaseTTL, so that no wait ends by a lease running out.
const patience = 30 * time.Second

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

// await polls until get returns want.
func await[T comparable](t *testing.T, what string, get func() T, want T) {
	t.Helper()
	got := get()
	for deadline := time.Now().Add(patience); got != want && time.Now().Before(deadline); got = get() {
		time.Sleep(5 * time.Millisecond)
	}
	equal(t, "waiting for "+what, got, want)
}
