// Package testbrowser gives a test a headless Chromium of its own, which ends with it.
//
// Under -short the test is skipped. Otherwise a browser that is missing or does not
// start fails it, so that a green run has tested everything.
package testbrowser

import (
	"context"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
)

// lifetime turns a wait for something that never appears into a failure of one test.
const lifetime = 3 * time.Minute

var programs = []string{"chromium", "chromium-browser", "google-chrome", "google-chrome-stable"}

// New starts Chromium and returns the chromedp context of its first tab, 1280 by 900
// pixels. The context ends with the test, or after three minutes.
func New(t testing.TB) context.Context {
	t.Helper()
	if testing.Short() {
		t.Skip("needs Chromium")
	}
	options := slices.Concat(chromedp.DefaultExecAllocatorOptions[:], []chromedp.ExecAllocatorOption{
		chromedp.ExecPath(find(t)),
		chromedp.WindowSize(1280, 900),
		chromedp.DisableGPU,
		// A test reaches loopback only.
		chromedp.Flag("disable-background-networking", true),
		chromedp.Flag("disable-component-update", true),
		chromedp.Flag("disable-quic", true),
		chromedp.Flag("disable-sync", true),
		// Chromium does not start as root with its sandbox. Everyone else keeps it.
		chromedp.Flag("no-sandbox", os.Geteuid() == 0),
	})

	// Not t.Context, which ends before the clean-ups that may still use the browser.
	ctx, cancel := context.WithTimeout(context.Background(), lifetime)
	t.Cleanup(cancel)
	ctx, stop := chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(stop)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(closeTab)

	if err := chromedp.Do(ctx, chromedp.EmulateViewport(1280, 900)); err != nil {
		t.Fatalf("starting Chromium: %v", err)
	}
	return ctx
}

func find(t testing.TB) string {
	t.Helper()
	for _, name := range programs {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	t.Fatalf("none of %q is on PATH: run scripts/test, which installs Chromium, or pass -short", programs)
	return ""
}
