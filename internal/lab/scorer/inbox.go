package scorer

import (
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/tailbatch/tailbatch/internal/lab/gen"
)

// maxReportBytes replaces net/http's 10 MB limit on forms, which a report of every trace exceeds.
const maxReportBytes = 1 << 30

// inbox takes the report.
type inbox struct {
	// arrived is closed at the first report, well formed or not.
	arrived chan struct{}

	mu     sync.Mutex
	count  int
	at     time.Time
	report gen.Answers
	err    error
}

func (in *inbox) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	r.Body = http.MaxBytesReader(w, r.Body, maxReportBytes)
	result := r.PostFormValue("result")
	at := time.Now()
	report, err := gen.ParseAnswers([]byte(result))

	// The reply goes out under the lock: whoever sees the report may close the source at once, and
	// whoever sees the sender exit must see its report.
	in.mu.Lock()
	defer in.mu.Unlock()
	if err != nil {
		err = fmt.Errorf(`the report's form field "result": %w`, err)
		http.Error(w, err.Error(), http.StatusBadRequest)
	} else {
		w.Header().Set("Content-Length", "0")
	}
	_ = http.NewResponseController(w).Flush() // A sender that has gone has still reported.
	in.count++
	if in.count == 1 {
		in.at = at
		in.report = report
		in.err = err
		close(in.arrived)
	}
}

// judge fills in what the report decides, and returns what is wrong with it.
func (in *inbox) judge(result *Result, want gen.Answers, started time.Time) error {
	in.mu.Lock()
	defer in.mu.Unlock()
	result.Reports = in.count
	result.Score = Compare(want, in.report)
	if in.count == 0 {
		return ErrNoReport
	}
	result.Elapsed = in.at.Sub(started)
	switch {
	case in.err != nil:
		return in.err
	case in.count > 1:
		return fmt.Errorf("%d reports arrived, not one", in.count)
	}
	return result.Score.Err()
}
