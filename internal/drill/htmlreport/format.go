package htmlreport

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

func number(n int) string { return grouped(strconv.Itoa(n)) }

// grouped puts commas into a decimal number that is not negative.
func grouped(text string) string {
	whole, _, _ := strings.Cut(text, ".")
	for i := len(whole) - 3; i > 0; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return number(n) + " " + noun
}

// share never rounds some to none or to all.
func share(part, whole int) string {
	percent := 100 * float64(part) / float64(max(whole, 1))
	switch {
	case part > 0 && percent < 1:
		return "under 1%"
	case part < whole && percent > 99:
		return "over 99%"
	}
	return fmt.Sprintf("%.0f%%", percent)
}

// short is for the round numbers of an axis.
func short(v float64) string {
	switch {
	case v >= 1e6:
		return fmt.Sprintf("%.3gM", v/1e6)
	case v >= 1e3:
		return fmt.Sprintf("%.3gK", v/1e3)
	}
	return fmt.Sprintf("%.3g", v)
}

func duration(ms float64) string {
	switch {
	case ms >= 999.5:
		return fmt.Sprintf("%.3g\u00a0s", ms/1000)
	case ms < 10:
		return fmt.Sprintf("%.2g\u00a0ms", ms)
	}
	return fmt.Sprintf("%.0f\u00a0ms", ms)
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

func list(items []string) string {
	last := len(items) - 1
	if last < 1 {
		return strings.Join(items, "")
	}
	return strings.Join(items[:last], ", ") + " and " + items[last]
}
