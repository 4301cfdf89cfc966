package recall

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
)

const segmentMagic = "TBRS\x01"

var errOtherFormat = errors.New("it is damaged, or a later release wrote it")

// segment is a file of records and, once it is sealed, a file with their index.
type segment struct {
	disk Disk
	// number names it, and is first unless the clock has gone back. first and last are when its records were written, in Unix milliseconds.
	number, first, last int64
	// size is of the records, and indexSize of the index, which is spoken for before it is written.
	size, indexSize, spans int64
	// It has a table until it is sealed, and then a filter. One that cannot be read has neither.
	table  *table
	filter *filter
}

func (s *segment) name() string      { return fmt.Sprintf("%016x.spans", s.number) }
func (s *segment) indexName() string { return fmt.Sprintf("%016x.index", s.number) }

func (s *segment) append(record []byte, b *Batch, now int64) error {
	if s.size == 0 {
		if err := s.disk.WriteAt(s.name(), []byte(segmentMagic), 0); err != nil {
			return err
		}
		s.size = int64(len(segmentMagic))
	}
	// After a failure the next record goes to the same place.
	if err := s.disk.WriteAt(s.name(), record, s.size); err != nil {
		return err
	}
	s.table.add(b.Dropped, s.size)
	s.last, s.size, s.indexSize, s.spans = now, s.size+int64(len(record)), indexSize(len(s.table.entries)), s.spans+int64(b.spans())
	return nil
}

// seal may be called again after an error, but nothing else may.
func (s *segment) seal() (err error) {
	index := s.table.encode(s.last, s.spans)
	if err = s.disk.WriteAt(s.indexName(), index, 0); err == nil {
		s.table, s.indexSize = nil, int64(len(index))
		s.filter, _, _, err = decodeIndex(index)
	}
	return err
}

// load reads the index of an earlier run's segment. Without a sound one, it leaves a table of the records up to the first that is not whole.
func (s *segment) load() error {
	magic := make([]byte, len(segmentMagic))
	if s.size >= int64(len(magic)) {
		if err := s.disk.ReadAt(s.name(), magic, 0); err != nil {
			return err
		} else if string(magic) != segmentMagic {
			return errOtherFormat
		}
	}
	if index := make([]byte, min(s.indexSize, s.size+indexSize(0))); s.disk.ReadAt(s.indexName(), index, 0) == nil {
		if filter, last, spans, err := decodeIndex(index); err == nil {
			s.filter, s.last, s.spans = filter, last, spans
			return nil
		}
	}
	s.table = newTable()
	for offset := int64(len(magic)); offset < s.size; {
		h, err := s.head(offset)
		if err != nil {
			return err
		}
		s.table.add(h.traces, offset)
		s.last, s.spans, offset = h.written, s.spans+int64((&Batch{Dropped: h.traces}).spans()), offset+h.size()
	}
	return nil
}

func (s *segment) head(offset int64) (*head, error) {
	data := make([]byte, frameBytes)
	if offset+frameBytes > s.size {
		return nil, errDamaged
	}
	if err := s.disk.ReadAt(s.name(), data, offset); err != nil {
		return nil, err
	}
	f := decodeFrame(data)
	if offset+f.size() > s.size {
		return nil, errDamaged
	}
	data = make([]byte, f.bodyAt())
	if err := s.disk.ReadAt(s.name(), data, offset); err != nil {
		return nil, err
	}
	return decodeHead(data)
}

func (s *segment) body(offset int64, h *head) (body, error) {
	data := make([]byte, h.Body)
	if err := s.disk.ReadAt(s.name(), data, offset+h.bodyAt()); err != nil {
		return body{}, err
	}
	return decodeBody(data, h.BodySum)
}

// find returns the offsets of the records that may have a trace, in order. A miss seldom reads the disk.
func (s *segment) find(hash uint64) (offsets []uint32, err error) {
	if s.table != nil {
		return slices.Compact(s.table.find(hash)), nil
	}
	if s.filter == nil {
		return nil, nil
	}
	from, to := s.filter.find(hash)
	if from == to {
		return nil, nil
	}
	entries := make([]byte, (to-from)*entryBytes)
	if err := s.disk.ReadAt(s.indexName(), entries, int64(indexStart+from*entryBytes)); err != nil {
		return nil, err
	}
	for e := range slices.Chunk(entries, entryBytes) {
		if _, fingerprint := s.filter.split(le.Uint64(e)); fingerprint != s.filter.fingerprints[from] {
			return nil, errDamaged
		} else if le.Uint64(e) == hash {
			offsets = append(offsets, le.Uint32(e[8:]))
		}
	}
	return slices.Compact(offsets), nil
}

// remove takes the index first, since records can do without it.
func (s *segment) remove() error {
	for _, name := range []string{s.indexName(), s.name()} {
		if err := s.disk.Remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func (s *segment) memory() int {
	switch {
	case s.table != nil:
		return s.table.bytes()
	case s.filter != nil:
		return s.filter.bytes()
	}
	return 0
}
