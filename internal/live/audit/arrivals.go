package audit

import "time"

// ArrivalGroup is spans that arrived at about the same time.
type ArrivalGroup struct {
	began       time.Duration
	spans, open int64
	// kept has a count for each row of the CostCounter.
	kept []int64
}

// Keep notes the verdict on some of them.
func (c *ArrivalGroup) Keep(spans int, cause uint16) {
	c.kept[min(int(cause), len(c.kept)-1)] += int64(spans)
	c.open -= int64(spans)
}

// Drop is like Keep.
func (c *ArrivalGroup) Drop(spans int) { c.open -= int64(spans) }

// arrivalGroups are oldest first.
type arrivalGroups struct {
	wait time.Duration
	all  []*ArrivalGroup
}

func (q *arrivalGroups) length() time.Duration { return q.wait / 32 }

func (q *arrivalGroups) add(now time.Duration, spans, rows int) *ArrivalGroup {
	if n := len(q.all); n == 0 || now-q.all[n-1].began >= q.length() {
		q.all = append(q.all, &ArrivalGroup{began: now, kept: make([]int64, rows)})
	}
	c := q.all[len(q.all)-1]
	c.spans, c.open = c.spans+int64(spans), c.open+int64(spans)
	return c
}

// take returns the oldest if all of it is decided, and even spans that are dropped would be. Otherwise it returns nil.
func (q *arrivalGroups) take(now time.Duration) *ArrivalGroup {
	if len(q.all) == 0 || q.all[0].open > 0 || now-q.all[0].began < q.wait+q.length() {
		return nil
	}
	c := q.all[0]
	q.all[0], q.all = nil, q.all[1:]
	return c
}
