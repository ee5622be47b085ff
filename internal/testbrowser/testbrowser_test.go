package testbrowser_test

import (
	"testing"

	"github.com/chromedp/chromedp"
	"go.uber.org/goleak"

	"github.com/levee/levee/internal/testbrowser"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestBrowserRunsScriptsAtTheStatedSize(t *testing.T) {
	size, err := chromedp.Run(testbrowser.New(t), chromedp.Evaluate[[2]int](`[innerWidth, innerHeight]`))
	if err != nil || size != [2]int{1280, 900} {
		t.Fatalf("got %v, %v", size, err)
	}
}
