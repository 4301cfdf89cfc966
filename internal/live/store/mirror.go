package store

import (
	"context"
	"slices"
	"time"
)

// maxUnsaved bounds the records of verdicts that wait for a broken storage.
const maxUnsaved = 128

// Mirror says when a window's records may go. It is not safe for concurrent use.
//
// Invariant: a batch's record is deleted only once each of its spans is dropped or exported, and no
// sooner than the verdicts so far are written, since it may have the span that caused one.
type Mirror struct {
	*Store
	// live has the time at which each batch's record was taken up.
	live     map[Key]time.Duration
	done     []Key
	unsaved  []Record
	journals []journal
}

// journal is a record of verdicts.
type journal struct {
	key     Key
	written time.Duration
}

// NewMirror takes over s.
func NewMirror(s *Store) *Mirror { return &Mirror{Store: s, live: map[Key]time.Duration{}} }

// Use counts the users of a batch's record. A nil one needs no counting.
type Use struct {
	Key    Key
	mirror *Mirror
	users  int
}

// Use returns a record with one user.
func (m *Mirror) Use(now time.Duration, key Key) *Use {
	m.live[key] = now
	return &Use{Key: key, mirror: m, users: 1}
}

// Retain adds a user.
func (u *Use) Retain() {
	if u != nil {
		u.users++
	}
}

// Release takes one away. After the last, the next Commit deletes the record.
func (u *Use) Release() {
	if u == nil {
		return
	}
	u.users--
	if u.users == 0 {
		delete(u.mirror.live, u.Key)
		u.mirror.done = append(u.mirror.done, u.Key)
	}
}

// Journal adds a record of verdicts to the next Commit.
func (m *Mirror) Journal(r Record) {
	m.unsaved = append(m.unsaved[max(len(m.unsaved)-maxUnsaved, 0):], r)
}

// DropJournals deletes all of them at the next Commit.
func (m *Mirror) DropJournals() {
	for _, j := range m.journals {
		m.done = append(m.done, j.key)
	}
	m.journals, m.unsaved = nil, nil
}

// Commit writes the new verdicts, and deletes what is done with. A journal lasts for ttl after
// every batch that its verdicts could apply to. After an error, the next call tries again.
func (m *Mirror) Commit(ctx context.Context, now, ttl time.Duration) error {
	if len(m.journals) > 0 && now-m.journals[0].written >= ttl {
		oldest := now
		for _, since := range m.live {
			oldest = min(oldest, since)
		}
		for len(m.journals) > 0 && oldest-m.journals[0].written >= ttl {
			m.done, m.journals = append(m.done, m.journals[0].key), m.journals[1:]
		}
	}
	if len(m.unsaved)+len(m.done) == 0 {
		return nil
	}
	added, err := m.Swap(ctx, m.unsaved, m.done)
	if err != nil {
		// On a full disk, only the deletions can make room for the verdicts.
		if _, err := m.Swap(ctx, nil, m.done); err == nil {
			m.done = nil
		}
		return err
	}
	for _, key := range added {
		m.journals = append(m.journals, journal{key: key, written: now})
	}
	m.unsaved, m.done = nil, slices.Delete(m.done, 0, len(m.done))
	return nil
}
