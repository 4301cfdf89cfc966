package journal

import (
	"cmp"
	"slices"

	"github.com/tailbatch/tailbatch/internal/otlp"
)

// Owed is a file of kept spans that wait for their backend.
type Owed struct {
	Number int64
	Tenant uint64
	Spans  int32
	Bytes  int32
	IsLogs bool
}

func (o Owed) name() string {
	suffix := owedSuffix
	if o.IsLogs {
		suffix = owedLogsSuffix
	}
	return fileName(suffix, o.Number, int64(o.Spans), int64(o.Tenant))
}

// blocks is its size in whole blocks of a usual file system, since there may be many small ones.
func (o Owed) blocks() int64 { return (int64(o.Bytes) + 4095) &^ 4095 }

// OwedFiles has the spans that were copied forward, so that their segments need not wait for the backend.
// Each file is one record, ready to send, and is deleted once it has been sent. So nothing is ever copied twice.
type OwedFiles struct {
	*folder
	// all is in the order of their numbers. sent are no longer in it, and go once the notes say so.
	all, sent []Owed
}

// Put returns once the file would outlast a power cut, since the spans' first copy is about to go.
func (w *OwedFiles) Put(tenant uint64, r Record) (Owed, error) {
	data := wholeFile(r.head(), r.Packed)
	w.mu.Lock()
	o := Owed{Number: w.stamp(), Tenant: tenant, Spans: int32(r.Spans), Bytes: int32(len(data)), IsLogs: otlp.Tenant{Metadata: r.Metadata}.IsLogs()}
	isFull := w.pinned()+o.blocks() > w.quota-w.quota/64
	w.mu.Unlock()
	if isFull {
		return Owed{}, ErrFull
	}
	err := w.writeWhole(o.name(), data, true)
	if err == nil {
		if err = w.disk.Sync(); err != nil {
			w.remove(o.name())
		}
	}
	if err != nil {
		w.fail(err)
		return Owed{}, err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	i, _ := w.find(o.Number)
	w.all = slices.Insert(w.all, i, o)
	w.owed += o.blocks()
	return o, nil
}

// Read returns a file's record.
func (w *OwedFiles) Read(o Owed) (r Record, err error) {
	err = w.use(o.name(), func(file File) (err error) {
		r, err = readRecord(file, int64(len(magic)))
		return err
	})
	if err == nil && r.Spans != int(o.Spans) {
		err = ErrDamaged
	}
	if IsDamage(err) {
		w.noteDamage(o.name(), err, 0)
	}
	return r, err
}

// Discard does not wait for the disk. The next Flush deletes the file.
func (w *OwedFiles) Discard(o Owed) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch i, found := w.find(o.Number); {
	case !found:
		return
	case i == 0:
		w.all = w.all[1:]
	default:
		w.all = slices.Delete(w.all, i, i+1)
	}
	w.sent = append(w.sent, o)
}

// Has reports whether a file is yet to be sent.
func (w *OwedFiles) Has(number int64) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	_, found := w.find(number)
	return found
}

func (w *OwedFiles) find(number int64) (int, bool) {
	return slices.BinarySearchFunc(w.all, number, func(o Owed, number int64) int { return cmp.Compare(o.Number, number) })
}

func (w *OwedFiles) takeSent() []Owed {
	w.mu.Lock()
	defer w.mu.Unlock()
	sent := w.sent
	w.sent = nil
	return sent
}

func (w *OwedFiles) removeAll(sent []Owed) {
	for _, o := range sent {
		w.remove(o.name())
		w.mu.Lock()
		w.owed -= o.blocks()
		w.mu.Unlock()
	}
}
