package htmlreport

import (
	"bytes"
	"context"
	"encoding/xml"
	"math"
	"os/exec"
	"testing"

	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"
)

type word struct {
	Text   string  `xml:",chardata"`
	Left   float64 `xml:"xMin,attr"`
	Top    float64 `xml:"yMin,attr"`
	Right  float64 `xml:"xMax,attr"`
	Bottom float64 `xml:"yMax,attr"`
}

type sheet struct {
	Words []word `xml:"word"`
}

// printed returns the words of a real PDF, on paper of the given height. Emulating print media
// would not do: it breaks no pages, and the breaks are where a layout goes wrong.
func printed(ctx context.Context, t *testing.T, inches float64) []sheet {
	t.Helper()
	pdf, err := chromedp.Call(ctx, page.PrintToPDF, page.PrintToPDFParams{PaperHeight: inches})
	must(t, err)
	cmd := exec.CommandContext(ctx, "pdftotext", "-bbox", "-", "-")
	cmd.Stdin = bytes.NewReader(pdf.Data)
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("pdftotext, which scripts/test installs: %v", err)
	}
	var doc struct {
		Sheets []sheet `xml:"body>doc>page"`
	}
	must(t, xml.Unmarshal(out, &doc))
	return doc.Sheets
}

// expectNoOverlap goes by words, since every chart has labels along two of its sides.
func expectNoOverlap(t *testing.T, sheets []sheet) {
	t.Helper()
	const touching = 3 // points; the box of a word is taller than its letters
	for n, s := range sheets {
		for i, a := range s.Words {
			for _, b := range s.Words[:i] {
				if a.Text == b.Text && math.Hypot(a.Left-b.Left, a.Top-b.Top) < touching {
					continue // a word with an outline is printed twice
				}
				if min(a.Right, b.Right)-max(a.Left, b.Left) > touching && min(a.Bottom, b.Bottom)-max(a.Top, b.Top) > touching {
					t.Errorf("page %d: %q lies over %q", n+1, a.Text, b.Text)
				}
			}
		}
	}
	if len(sheets) < 4 {
		t.Errorf("%d pages are too few to have breaks among the charts", len(sheets))
	}
}

// sideBySide counts the lines on which the first word has the second half a page to its right.
func sideBySide(sheets []sheet, first, second string) (lines int) {
	const apart = 200 // points
	for _, s := range sheets {
		for _, a := range s.Words {
			for _, b := range s.Words {
				if a.Text == first && b.Text == second && math.Abs(a.Top-b.Top) < 1 && b.Left-a.Left > apart {
					lines++
				}
			}
		}
	}
	return lines
}
