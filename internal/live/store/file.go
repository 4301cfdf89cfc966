package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/extension/xextension/storage"
	"go.uber.org/zap"
)

// Connect opens a processor's window in a storage extension. An error names the file, and the remedy.
// directory and recreate are the settings of a file_storage. For any other extension, directory is empty.
func Connect(ctx context.Context, extension storage.Extension, directory string, recreate bool, id component.ID, limit int64, logger *zap.Logger) (*Store, error) {
	place := "this processor's storage"
	var err error
	if directory != "" {
		place = filepath.Join(directory, fileName(id))
		err = checkFile(place)
		if errors.Is(err, ErrDamaged) && recreate {
			aside := place + time.Now().UTC().Format(".20060102T150405Z.backup")
			logger.Error("The stored window is damaged, and its spans are lost; starting empty, as recreate asks", zap.String("moved_to", aside), zap.Error(err))
			err = os.Rename(place, aside)
		}
	}
	var s *Store
	if err == nil {
		err = survive(func() error {
			client, err := extension.GetClient(ctx, component.KindProcessor, id, "")
			if err != nil {
				return err
			}
			if s, err = Open(ctx, client, limit); err != nil {
				return errors.Join(err, client.Close(ctx))
			}
			return nil
		})
	}
	switch {
	case err == nil:
		return s, nil
	case errors.Is(err, ErrDamaged):
		return nil, fmt.Errorf("%s: %w; delete it or move it away, and start again with an empty window; the spans in it are lost", place, err)
	case errors.Is(err, bolterrors.ErrTimeout):
		return nil, fmt.Errorf("%s is in use: %w; it cannot be shared with another process, or by one processor id in two pipelines", place, err)
	}
	return nil, fmt.Errorf("%s: %w", place, err)
}

var unsafeInName = regexp.MustCompile(`[^\w.-]`)

// fileName is the one that file_storage gives to a processor.
func fileName(id component.ID) string {
	return unsafeInName.ReplaceAllStringFunc(fmt.Sprintf("processor_%s_%s", id.Type(), id.Name()), func(s string) string {
		return fmt.Sprintf("~%04X", []rune(s)[0])
	})
}

// survive turns bbolt's panics on a damaged file, and faults in its memory map, into an error.
func survive(use func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("it is %w: its pages do not fit together", ErrDamaged)
		}
	}()
	return use()
}

// checkFile reads every page that is in use. bbolt does that too when it opens a file for writing,
// but on a goroutine of its own, where damage ends the process.
func checkFile(path string) error {
	info, err := os.Stat(path)
	if err != nil || info.Size() == 0 {
		return nil //nolint:nilerr // the extension creates it, or says why it cannot
	}
	return survive(func() error {
		db, err := bbolt.Open(path, 0, &bbolt.Options{ReadOnly: true, Timeout: time.Millisecond})
		if errors.Is(err, bolterrors.ErrTimeout) || errors.Is(err, fs.ErrPermission) {
			return nil
		}
		if err != nil {
			return fmt.Errorf("it is %w: it is no database (%w)", ErrDamaged, err)
		}
		defer db.Close()
		return db.View(func(tx *bbolt.Tx) error {
			if tx.Size() > info.Size() {
				return fmt.Errorf("it is %w: it is cut short, to %d bytes of %d", ErrDamaged, info.Size(), tx.Size())
			}
			return tx.ForEach(func(_ []byte, b *bbolt.Bucket) error { return checkKeys(b) })
		})
	})
}

// checkKeys looks each key up, which reads the branch pages on the way to it.
func checkKeys(b *bbolt.Bucket) error {
	var last []byte
	return b.ForEach(func(key, value []byte) error {
		if bytes.Compare(last, key) >= 0 || !bytes.Equal(b.Get(key), value) || value == nil {
			return fmt.Errorf("it is %w: its keys are out of order", ErrDamaged)
		}
		last = key
		return nil
	})
}
