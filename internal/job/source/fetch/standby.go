package fetch

import "time"

// standbyLife is well within the time for which servers bear with a client that reads nothing.
const standbyLife = 5 * time.Second

// standby is an unread response for all the rest of a resource, which is kept beside ranges. A server checks
// a URL's signature once for each request, so this one can still be read when new ones are refused.
type standby struct {
	stream stream
	since  time.Time
}

// park takes over the response of s, if that reaches to the end.
func (b *standby) park(s *stream) {
	if s.resp == nil || s.respEnd != s.end {
		s.close()
		return
	}
	b.stream.close()
	b.stream = *s
	b.since = time.Now()
	s.resp = nil
}

// renew asks for a response from the current byte of s. If there is none to be had, it keeps the old one.
func (b *standby) renew(s *stream) error {
	b.since = time.Now()
	fresh := stream{ctx: s.ctx, res: s.res, offset: s.offset, end: s.end, part: true}
	err := fresh.connect()
	if err != nil {
		fresh.close()
	}
	b.park(&fresh)
	return err
}

// resume hands the response to s, read up to the current byte. If it has broken, s is left to make a request.
func (b *standby) resume(s *stream) {
	s.resp, s.respEnd = b.stream.resp, b.stream.respEnd
	b.stream.resp = nil
	if s.resp != nil && s.skip(s.offset-b.stream.offset) != nil {
		s.close()
	}
}
