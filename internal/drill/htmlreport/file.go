package htmlreport

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// checkTarget returns the file that path stands for, once it has tried the rights
// that replace needs. It keeps no draft open, which a killed run would leave behind.
func checkTarget(path string) (file string, err error) {
	if _, err := os.Lstat(path); err == nil {
		if path, err = checkExisting(path); err != nil {
			return "", err
		}
	} else if !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	draft, err := createDraft(path)
	if err != nil {
		return "", err
	}
	return path, errors.Join(draft.Close(), os.Remove(draft.Name()))
}

// checkExisting guards what a rename would destroy without asking: a link, a device
// or a read-only file.
func checkExisting(path string) (file string, err error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return "", err
	case info.IsDir():
		return "", errors.New("it is a directory")
	case !info.Mode().IsRegular():
		return "", errors.New("it is not a regular file")
	}
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return "", err
	}
	if err := f.Close(); err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}

// createDraft is not os.CreateTemp, whose mode would keep the page from other readers.
func createDraft(file string) (*os.File, error) {
	dir, _ := filepath.Split(file)
	return os.OpenFile(dir+".levee-"+rand.Text(), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
}

func replace(file string, content []byte) error {
	draft, err := createDraft(file)
	if err != nil {
		return err
	}
	if old, err := os.Stat(file); err == nil {
		_ = draft.Chmod(old.Mode().Perm()) // not every file system has modes
	}
	_, err = draft.Write(content)
	if err = errors.Join(err, draft.Sync(), draft.Close()); err == nil {
		err = os.Rename(draft.Name(), file)
	}
	if err != nil {
		return errors.Join(err, os.Remove(draft.Name()))
	}
	return nil
}

// cannotWrite names the user's path in place of the draft's.
func cannotWrite(path string, err error) error {
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		err = cause.Err
	}
	return fmt.Errorf("cannot write %s: %w", path, err)
}
