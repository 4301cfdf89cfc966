package traffic

import "github.com/tailbatch/tailbatch/internal/memory"

// share is the part of a node's memory that one use may take. What it has taken is in the account.
type share struct {
	account     *memory.Account
	used, limit int
}

// newShare returns one part in so many of an account.
func newShare(account *memory.Account, parts int) *share {
	return &share{account: account, limit: account.Limit() / parts}
}

// take reports whether there was room.
func (s *share) take(bytes int) bool {
	if s.used+bytes > s.limit || !s.account.Spare(bytes) {
		return false
	}
	s.force(bytes)
	return true
}

func (s *share) force(bytes int) {
	s.used += bytes
	s.account.Force(bytes)
}

func (s *share) release(bytes int) { s.force(-bytes) }
