package audit

import "time"

// SpanCohort is spans that arrived at about the same time.
type SpanCohort struct {
	began       time.Duration
	spans, open int64
	// kept has a count for each row of the CostCounter.
	kept []int64
}

// Keep notes the verdict on some of them.
func (c *SpanCohort) Keep(spans int, cause uint16) {
	c.kept[min(int(cause), len(c.kept)-1)] += int64(spans)
	c.open -= int64(spans)
}

// Drop is like Keep.
func (c *SpanCohort) Drop(spans int) { c.open -= int64(spans) }

// cohorts are oldest first.
type cohorts struct {
	wait time.Duration
	all  []*SpanCohort
}

func (q *cohorts) length() time.Duration { return q.wait / 32 }

func (q *cohorts) add(now time.Duration, spans, rows int) *SpanCohort {
	if n := len(q.all); n == 0 || now-q.all[n-1].began >= q.length() {
		q.all = append(q.all, &SpanCohort{began: now, kept: make([]int64, rows)})
	}
	c := q.all[len(q.all)-1]
	c.spans, c.open = c.spans+int64(spans), c.open+int64(spans)
	return c
}

// take returns the oldest if all of it is decided, and even spans that are dropped would be. Otherwise it returns nil.
func (q *cohorts) take(now time.Duration) *SpanCohort {
	if len(q.all) == 0 || q.all[0].open > 0 || now-q.all[0].began < q.wait+q.length() {
		return nil
	}
	c := q.all[0]
	q.all[0], q.all = nil, q.all[1:]
	return c
}
