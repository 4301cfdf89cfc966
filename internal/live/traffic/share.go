package traffic

import "github.com/tailbatch/tailbatch/internal/memory"

// share is the part of a node's memory that one use may take. What it has taken is in the account.
type share struct {
	account     *memory.Account
	used, limit int
}

// moveTo gives it one part in so many of another run's account.
func (s *share) moveTo(account *memory.Account, parts int) {
	s.account, s.limit = account, account.Limit()/parts
	account.Force(s.used)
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
