package compat

import (
	"archive/tar"
	"bytes"
	"debug/buildinfo"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"testing"
)

const (
	// releasedCommit is the release that this tree must work beside.
	releasedCommit = "eb245ea7b4607149194d704501ddba4c59a0765b"

	modulePath = "github.com/levee/levee"
	moduleRoot = "../.."
	// buildDir holds the service, and is where the compiler runs.
	buildDir = "testdata"
)

// A build is the service, compiled against one tree.
type build struct{ name, path string }

// buildReleased has the compiler see the released files, with their go.mod, as if they
// were in buildDir. The build cache goes by a package's path, so building in the
// temporary directory itself would compile the whole release again in every run.
func buildReleased(t *testing.T) build {
	archive, err := archiveOf(releasedCommit)
	must(t, err)
	tree := t.TempDir()
	names, err := extract(archive, tree)
	must(t, err)
	replace := make(map[string]string)
	for _, name := range names {
		replace[name] = filepath.Join(tree, name)
	}
	overlay, err := json.Marshal(map[string]any{"Replace": replace})
	must(t, err)
	overlayPath := filepath.Join(t.TempDir(), "overlay.json")
	must(t, os.WriteFile(overlayPath, overlay, 0o644))
	// Leaving out optimisation halves the time of the first build.
	b := compile(t, "released", "-overlay="+overlayPath, "-gcflags="+modulePath+"/...=-N -l")

	// Had the overlay been ignored, the tests would compare this tree with itself.
	info, err := buildinfo.ReadFile(b.path)
	must(t, err)
	equal(t, "the service's import path in the released module", info.Path, modulePath+"/service")
	return b
}

func buildCurrent(t *testing.T) build {
	// go test reuses a passing result until something that the test itself opened has
	// changed, and it cannot see what the compiler opens. Listing the tree tells it.
	must(t, filepath.WalkDir(moduleRoot, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && entry.Name() == ".git" {
			return fs.SkipDir
		}
		return err
	}))
	return compile(t, "current")
}

func compile(t *testing.T, name string, flags ...string) build {
	// Windows needs the suffix, and other systems do not mind it.
	b := build{name, filepath.Join(t.TempDir(), name+".exe")}
	// With the test's own race setting, the dependencies are in the build cache already.
	info, ok := debug.ReadBuildInfo()
	race := ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	cmd := exec.Command("go", "build", "-buildvcs=false", fmt.Sprint("-race=", race), "-o", b.path)
	cmd.Args = slices.Concat(cmd.Args, flags, []string{"./service"})
	cmd.Dir = buildDir
	cmd.Env = append(cmd.Environ(), "GOWORK=off")
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("building the service against the %s tree: %v\n%s", name, err, output)
	}
	return b
}

func archiveOf(commit string) ([]byte, error) {
	var stderr bytes.Buffer
	cmd := exec.Command("git", "archive", "--format=tar", commit)
	cmd.Dir, cmd.Stderr = moduleRoot, &stderr
	archive, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("cannot read the released commit %s: this test needs git and a clone that has it "+
			"(in a shallow one, run git fetch --unshallow), or else go test -short: %w\n%s", commit, err, &stderr)
	}
	return archive, nil
}

// extract writes the files of the archive under dir, and returns their names.
func extract(archive []byte, dir string) (names []string, _ error) {
	files := tar.NewReader(bytes.NewReader(archive))
	for {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			return names, nil
		}
		if err != nil {
			return nil, err
		}
		if header.Typeflag != tar.TypeReg {
			continue
		}
		data, err := io.ReadAll(files)
		path := filepath.Join(dir, header.Name)
		if err := errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, data, 0o644)); err != nil {
			return nil, err
		}
		names = append(names, header.Name)
	}
}
