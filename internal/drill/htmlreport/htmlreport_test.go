package htmlreport

import (
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/levee/levee/internal/drill"
	"github.com/levee/levee/internal/theme"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s:\n got %v\nwant %v", what, got, want)
	}
}

func newPage(t *testing.T, path string) *Page {
	t.Helper()
	page, err := New(path, &drill.Report{Out: io.Discard})
	must(t, err)
	return page
}

func read(t *testing.T, file string) string {
	t.Helper()
	content, err := os.ReadFile(file)
	must(t, err)
	return string(content)
}

func entries(t *testing.T, dir string) int {
	t.Helper()
	all, err := os.ReadDir(dir)
	must(t, err)
	return len(all)
}

func TestOnlySaveTouchesTheFileAndItKeepsLinkAndMode(t *testing.T) {
	dir := t.TempDir()
	file, link := filepath.Join(dir, "report.html"), filepath.Join(dir, "latest.html")
	must(t, os.WriteFile(file, []byte("old"), 0o600))
	must(t, os.Symlink(file, link))

	page := newPage(t, link)
	page.Finished(outage())
	equal(t, "before Save", read(t, file), "old")
	equal(t, "files before Save", entries(t, dir), 2)

	must(t, page.Save())
	equal(t, "a whole page", strings.HasSuffix(read(t, file), "</html>\n"), true)
	equal(t, "files after Save", entries(t, dir), 2)
	info, err := os.Stat(file)
	must(t, err)
	equal(t, "mode", info.Mode().Perm(), 0o600)
}

func TestPageHasNoColorButTheThemes(t *testing.T) {
	equal(t, "colors in page.css", regexp.MustCompile(`#[0-9a-fA-F]{3,8}\b|(rgb|hsl)a?\(`).FindString(pageCSS), "")
	equal(t, "starts with the theme", strings.HasPrefix(string(new(Page).view().CSS), theme.CSS), true)
}

func TestStaleReadsAreExplainedByWhatMadeThemStale(t *testing.T) {
	for want, row := range map[string]drill.Row{"past their TTL": {}, "from before the change": {OutdatedReads: new(0)}} {
		if cell := row.Cells()[2]; cell.Heading != "stale reads" || !strings.Contains(cell.Meaning, want) {
			t.Errorf("got %+v, want %q", cell, want)
		}
	}
}

func TestFailedSaveLeavesNoDraft(t *testing.T) {
	dir := t.TempDir()
	file := filepath.Join(dir, "report.html")
	page := newPage(t, file)
	must(t, os.Mkdir(file, 0o700))
	if err := page.Save(); err == nil || !strings.Contains(err.Error(), "cannot write "+file) {
		t.Errorf("got %v", err)
	}
	equal(t, "files", entries(t, dir), 1)
}

func TestPathThatCannotBeWrittenIsNamed(t *testing.T) {
	dir := t.TempDir()
	readOnly := filepath.Join(dir, "kept.html")
	must(t, os.WriteFile(readOnly, nil, 0o400))
	causes := map[string]string{
		dir:                                     "it is a directory",
		filepath.Join(dir, "missing", "a.html"): "no such file or directory",
		filepath.Join(dir, "missing") + "/":     "no such file or directory",
		filepath.Join(readOnly, "a.html"):       "not a directory",
	}
	if os.Geteuid() != 0 { // root may write anything
		causes[readOnly] = "permission denied"
	}
	for path, cause := range causes {
		if _, err := New(path, nil); err == nil || err.Error() != "cannot write "+path+": "+cause {
			t.Errorf("%s: got %v, want %s", path, err, cause)
		}
	}
}
