package fetch

import "time"

// spareLife is well within the time for which servers bear with a client that reads nothing.
const spareLife = 5 * time.Second

// spare is an unread response for all the rest of a resource, which is kept beside ranges. A server checks
// a URL's signature once for each request, so this one can still be read when new ones are refused.
type spare struct {
	stream stream
	since  time.Time
}

// park takes over the response of s, if that reaches to the end.
func (p *spare) park(s *stream) {
	if s.resp == nil || s.respEnd != s.end {
		s.close()
		return
	}
	p.stream.close()
	p.stream, p.since = *s, time.Now()
	s.resp = nil
}

// renew asks for a response from the current byte of s. If there is none to be had, it keeps the old one.
func (p *spare) renew(s *stream) error {
	p.since = time.Now()
	fresh := stream{ctx: s.ctx, res: s.res, offset: s.offset, end: s.end, part: true}
	err := fresh.connect()
	if err != nil {
		fresh.close()
	}
	p.park(&fresh)
	return err
}

// resume hands the response to s, read up to the current byte. If it has broken, s is left to make a request.
func (p *spare) resume(s *stream) {
	s.resp, s.respEnd, p.stream.resp = p.stream.resp, p.stream.respEnd, nil
	if s.resp != nil && s.skip(s.offset-p.stream.offset) != nil {
		s.close()
	}
}
