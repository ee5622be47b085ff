package compat

import (
	"archive/tar"
	"bytes"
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

	moduleRoot = "../.."
	serviceDir = "internal/compat/testdata/service"
)

// A build is the service, compiled against one tree.
type build struct{ name, path string }

func buildReleased(t *testing.T) build {
	archive, err := archiveOf(releasedCommit)
	must(t, err)
	tree := t.TempDir()
	must(t, extract(archive, tree))
	// A later release will have a service of its own, and both builds must run the same one.
	must(t, os.RemoveAll(filepath.Join(tree, serviceDir)))
	must(t, os.CopyFS(filepath.Join(tree, serviceDir), os.DirFS(filepath.Join(moduleRoot, serviceDir))))
	return compile(t, "released", tree)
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
	return compile(t, "current", moduleRoot)
}

func compile(t *testing.T, name, tree string) build {
	// Windows needs the suffix, and other systems do not mind it.
	b := build{name, filepath.Join(t.TempDir(), name+".exe")}
	// With the test's own race setting, the dependencies are in the build cache already.
	info, ok := debug.ReadBuildInfo()
	race := ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	cmd := exec.Command("go", "build", "-buildvcs=false", fmt.Sprint("-race=", race), "-o", b.path, "./"+serviceDir)
	cmd.Dir = tree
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

func extract(archive []byte, dir string) error {
	files := tar.NewReader(bytes.NewReader(archive))
	for {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if header.Typeflag != tar.TypeReg {
			continue
		}
		data, err := io.ReadAll(files)
		path := filepath.Join(dir, header.Name)
		if err := errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, data, 0o644)); err != nil {
			return err
		}
	}
}
