package migrate

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"time"

	"github.com/zeebo/xxh3"
	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"go.opentelemetry.io/collector/component"
	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/live/journal"
	"github.com/tailbatch/tailbatch/internal/otlp"
)

// The kinds of value in a stored window.
const (
	kindHeader = iota + 1
	kindBatch
	kindVerdicts
	kindKept
)

const recordPrefix = "record/"

var (
	bucketName   = []byte("default")
	unsafeInName = regexp.MustCompile(`[^\w.-]`)
)

// WindowPath is the file that file_storage gave to a processor.
func WindowPath(directory string, id component.ID) string {
	return filepath.Join(directory, unsafeInName.ReplaceAllStringFunc(fmt.Sprintf("processor_%s_%s", id.Type(), id.Name()), func(s string) string {
		return fmt.Sprintf("~%04X", []rune(s)[0])
	}))
}

// window is a stored one, whose pages and header are sound. A nil one has nothing.
type window struct {
	path     string
	modified time.Time
	db       *bbolt.DB
	identity journal.Identity
}

func openWindow(path string, recreate bool, logger *zap.Logger) (*window, error) {
	info, err := os.Stat(path)
	if path == "" || errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() == 0 {
		return nil, nil
	}
	w := &window{path: path}
	if err == nil {
		w.modified = info.ModTime()
		err = survive(func() error { return w.open(info.Size()) })
	}
	if err == nil {
		return w, nil
	}
	w.close()
	switch {
	case errors.Is(err, errDamaged) && recreate:
		aside := path + time.Now().UTC().Format(".20060102T150405Z.backup")
		logger.Error("The stored window is damaged, and its spans are lost; starting without it, as recreate asks", zap.String("moved_to", aside), zap.Error(err))
		return nil, os.Rename(path, aside)
	case errors.Is(err, errDamaged):
		return nil, fmt.Errorf("%s: %w; delete it or move it away, and start again; the spans in it are lost", path, err)
	case errors.Is(err, bolterrors.ErrTimeout):
		return nil, fmt.Errorf("%s: %w", path, journal.ErrInUse)
	}
	return nil, fmt.Errorf("%s: %w", path, err)
}

// survive turns bbolt's panics on a damaged file, and faults in its memory map, into an error.
func survive(use func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("it is %w: its pages do not fit together", errDamaged)
		}
	}()
	return use()
}

// open reads every page that is in use.
func (w *window) open(size int64) (err error) {
	w.db, err = bbolt.Open(w.path, 0, &bbolt.Options{ReadOnly: true, Timeout: time.Millisecond})
	if errors.Is(err, bolterrors.ErrTimeout) || errors.Is(err, fs.ErrPermission) {
		return err
	}
	if err != nil {
		return fmt.Errorf("it is %w: it is no database (%w)", errDamaged, err)
	}
	return w.db.View(func(tx *bbolt.Tx) error {
		if tx.Size() > size {
			return fmt.Errorf("it is %w: it is cut short, to %d bytes of %d", errDamaged, size, tx.Size())
		}
		b := tx.Bucket(bucketName)
		if isEmpty(b) {
			// A new file is at transaction 1. The next makes its bucket, and any after that leave a header.
			if tx.ID() > 2 {
				return fmt.Errorf("it is %w: it has been written, but has no header", errDamaged)
			}
			return nil
		}
		var last []byte
		if err := b.ForEach(func(key, value []byte) error {
			if bytes.Compare(last, key) >= 0 || !bytes.Equal(b.Get(key), value) || value == nil {
				return fmt.Errorf("it is %w: its keys are out of order", errDamaged)
			}
			// A length that is damaged may reach beyond the file, and that must show here, where a fault is survived.
			crc32.Update(crc32.Checksum(key, castagnoli), castagnoli, value)
			last = key
			return nil
		}); err != nil {
			return err
		}
		w.readIdentity(b)
		return nil
	})
}

func isEmpty(b *bbolt.Bucket) bool {
	if b == nil {
		return true
	}
	first, _ := b.Cursor().First()
	return first == nil
}

// readIdentity takes either copy of the header. The records can do without both.
func (w *window) readIdentity(b *bbolt.Bucket) {
	for _, key := range []string{"header/a", "header/b"} {
		if kind, body := unframe(b.Get([]byte(key))); kind == kindHeader && len(body) >= 16 {
			w.identity = journal.Identity{ID: binary.LittleEndian.Uint64(body), Runs: binary.LittleEndian.Uint64(body[8:])}
		}
	}
}

func (w *window) close() {
	if w != nil && w.db != nil {
		_ = w.db.Close() // it was only read
	}
}

// has reports whether there is a record with that number.
func (w *window) has(record uint64) (has bool) {
	if w != nil {
		_ = w.db.View(func(tx *bbolt.Tx) error { // it is open
			b := tx.Bucket(bucketName)
			has = b != nil && b.Get(fmt.Appendf(nil, "%s%016x", recordPrefix, record)) != nil
			return nil
		})
	}
	return has
}

// unframe returns the kind 0 for a value that is damaged.
func unframe(value []byte) (kind byte, body []byte) {
	end := len(value) - crc32.Size
	if end < 2 || value[0] != 1 || crc32.Checksum(value[:end], castagnoli) != binary.LittleEndian.Uint32(value[end:]) {
		return 0, nil
	}
	return value[1], value[2:end]
}

func decodeBatch(body []byte) (r journal.Record, ok bool) {
	if r.Metadata, r.Packed, ok = otlp.ConsumeMetadata(body); !ok {
		return r, false
	}
	err := otlp.UseDecompressed(r.Packed, func(data []byte) { r.Spans = len(otlp.TraceIDs(data)) })
	return r, err == nil
}

func (m *migration) moveWindow(w *window) error {
	if w == nil {
		return nil
	}
	m.logger.Info("Moving an earlier release's stored window into the journal", zap.String("from", w.path))
	began, err := journal.AfterSettled(m.to, w.modified)
	if err != nil {
		return err
	}
	out, owedAt := &journal.Import{Began: began}, began
	move := func(key, value []byte) (err error) {
		kind, body := unframe(value)
		record, isBatch := journal.Record{}, false
		if kind == kindBatch || kind == kindKept {
			record, isBatch = decodeBatch(body)
		}
		switch {
		case kind == kindHeader, kind == 0 && bytes.HasPrefix(key, []byte("header/")), isBatch && record.Spans == 0:
		case kind == kindVerdicts:
			out.AddTick(body)
		case !isBatch:
			m.Damage = append(m.Damage, fmt.Errorf("%s: %q is %w", w.path, key, errDamaged))
		case kind == kindBatch:
			out.Add(record)
		default:
			owedAt = owedAt.Add(time.Millisecond)
			return journal.ImportOwed(m.to, owedAt, xxh3.Hash(otlp.AppendMetadata(nil, record.Metadata)), record)
		}
		out, err = m.flushIfLarge(out)
		return err
	}
	err = w.db.View(func(tx *bbolt.Tx) error {
		if b := tx.Bucket(bucketName); b != nil {
			return b.ForEach(move)
		}
		return nil
	})
	if err == nil {
		err = out.Write(m.to)
	}
	if err == nil && w.identity.ID != 0 {
		err = journal.ImportIdentity(m.to, w.identity)
	}
	if err != nil {
		return fmt.Errorf("moving %s: %w", w.path, err)
	}
	w.close()
	return os.Remove(w.path)
}
