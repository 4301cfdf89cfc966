package status

import (
	"cmp"
	"slices"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/plog"

	"github.com/tailbatch/tailbatch/internal/live/search"
)

// logRow is a log record, for the page.
type logRow struct {
	Time           time.Time
	Severity, Body string
	Attributes     []field
}

// addLogs puts each record under its span, or if that has no row, at the end.
func (w *waterfall) addLogs(logs *search.Trace, budget *detailBudget) {
	of, shown := map[pcommon.SpanID]*[]logRow{}, 0
	for _, row := range w.Rows {
		of[row.id] = &row.Logs
	}
	of[pcommon.SpanID{}] = &w.OtherLogs
	for record := range logs.LogRecords {
		w.LogRecords++
		if *budget > 0 && shown < mostRows {
			to := cmp.Or(of[record.SpanID()], &w.OtherLogs)
			*to, shown = append(*to, newLogRow(record, budget)), shown+1
		}
	}
	w.LogsLeftOut = w.LogRecords - int64(shown)
	for _, rows := range of {
		slices.SortStableFunc(*rows, func(a, b logRow) int { return a.Time.Compare(b.Time) })
	}
	w.LogGaps = slices.DeleteFunc(logs.Gaps(), func(gap string) bool { return slices.Contains(w.Gaps(), gap) })
}

func newLogRow(record plog.LogRecord, budget *detailBudget) logRow {
	return logRow{
		Time:     cmp.Or(record.Timestamp(), record.ObservedTimestamp()).AsTime(),
		Severity: budget.text(cmp.Or(record.SeverityText(), record.SeverityNumber().String())), Body: budget.text(record.Body().AsString()),
		Attributes: budget.fields(record.Attributes()),
	}
}
