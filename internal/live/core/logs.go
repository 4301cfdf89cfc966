package core

import (
	"time"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/live/decide"
	"github.com/tailbatch/tailbatch/internal/live/export"
	"github.com/tailbatch/tailbatch/internal/live/intake"
	"github.com/tailbatch/tailbatch/internal/live/journal"
	"github.com/tailbatch/tailbatch/internal/live/spool"
	"github.com/tailbatch/tailbatch/internal/memory"
	"github.com/tailbatch/tailbatch/internal/otlp"
	"github.com/tailbatch/tailbatch/internal/status"
)

const (
	// Logs may take one in logShare of the memory.
	logShare = 4
	// logRequestBytes is for their requests to the backend, on top of it.
	logRequestBytes = 8 << 20
	// fateBytes is about what the journal's notes and index take for a trace's records in one request.
	fateBytes = 64
)

// Logs is a node's side for log records. They lie in envelopes, which the code for spans takes for spans, and have an account, an admitter and an outbox of their own.
// It is their spool.Observer.
type Logs struct {
	Account  *memory.Account
	Admitter *intake.Admitter

	core *Core
	// entered counts what has come out of the lanes, and inherited what an earlier run left.
	entered   int64
	inherited inheritance
	// These are the sizes of the records, with their envelopes.
	receivedBytes, keptBytes, savedBytes int64
	// noted is about what their fates take on disk, as of notedAt.
	noted   float64
	notedAt time.Duration
	// verdicts has the memory of those that error logs have brought about, by the second, oldest first.
	verdicts []verdictCharge
}

type verdictCharge struct {
	at    time.Duration
	bytes int
}

func (l *Logs) charge(now time.Duration, bytes int) {
	if n := len(l.verdicts); n == 0 || now-l.verdicts[n-1].at >= time.Second {
		l.verdicts = append(l.verdicts, verdictCharge{at: now})
	}
	l.verdicts[len(l.verdicts)-1].bytes += bytes
	l.Account.Attribute(bytes)
}

func newLogs(n *Core) *Logs {
	l := &Logs{core: n, Account: n.Account.Share(n.config.MaxBytes / logShare)}
	l.Admitter = &intake.Admitter{Account: l.Account, Decide: &n.config.Config, IsForLogs: true}
	if j := n.config.Journal; j != nil {
		l.Admitter.Journal = j.LogAppender
	}
	return l
}

func (l *Logs) add(now time.Duration, in *intake.Batch, origin decide.Origin) {
	n := l.core
	for i := range in.Parts {
		part := &in.Parts[i]
		if origin == decide.Received {
			l.receivedBytes += int64(part.Size)
		}
		if part.HasError {
			l.charge(now, n.Decider.AddErrorLog(now, evidence.TraceKey{Tenant: in.Tenant.ID, ID: otlp.TwinID(part.ID)}, origin))
		}
	}
	l.noted += float64(fateBytes * len(in.Parts))
	n.Spool.Enter(in)
	b := &logBatch{windowBatch{core: n, tenant: in.Tenant, records: in.Records, waiting: len(in.Parts), cost: in.ForBatch + in.ForTables, account: l.Account}}
	n.Decider.Logs.Add(now, decide.Arrival{Tenant: in.Tenant.ID, Parts: in.Parts, Holder: b})
}

// tick refuses logs while those that cannot give way fill their share of the disk.
func (l *Logs) tick(now time.Duration) {
	n, exports := l.core, l.core.Spool.LogOutbox.Exports
	l.noted *= max(1-float64(now-l.notedAt)/float64(n.config.KeepFor+n.config.TTL), 0)
	l.notedAt = now
	for ; len(l.verdicts) > 0 && now-l.verdicts[0].at > n.config.TTL+2*n.config.Wait; l.verdicts = l.verdicts[1:] {
		l.Account.Attribute(-l.verdicts[0].bytes)
	}
	room := l.Account.InputLimit() - l.Account.Used()
	if n.Spool.IsDurable() {
		disk := n.config.Journal.Stats()
		room = int(disk.Quota/journal.LogShare - disk.OpenLogBytes - exports.Stats().Bytes - int64(l.noted))
	}
	backlogged := exports.Backlogged(max(room, l.Account.Limit()/8))
	l.Admitter.Backlogged.Store(&backlogged)
	l.Admitter.Closed.Store(room <= 0 && n.Spool.IsDurable() || now < n.Decider.Traces.ClosedUntil)
}

// Cut implements spool.Observer.
func (*Logs) Cut([]otlp.Share) {}

// Lost implements spool.Observer. The export queue counts them.
func (*Logs) Lost(export.Loss) {}

// Recalled implements spool.Observer.
func (l *Logs) Recalled(_ uint64, _ decide.Outcome, _, bytes int64) {
	l.keptBytes += bytes
	l.savedBytes -= bytes
}

// LogStats counts records. Invariant: Received + Recalled = Held + Export.Waiting + Export.Exported + Dropped + Lost, unless it is a dry run.
type LogStats struct {
	status.Logs
	// Held are in the lanes, or wait for a verdict. Inherited are those of the Received that an earlier run left.
	Held, Inherited, InheritedKept int64
	Export                         export.Stats
	// Bytes is their memory.
	Bytes int64
}

// Waiting counts those that the node still has.
func (s *LogStats) Waiting() int64 { return s.Held + s.Export.Waiting }

func (l *Logs) stats() LogStats {
	n, window, taken := l.core, l.core.Decider.Logs, l.Admitter.Spans.Load()
	s := LogStats{
		Logs: status.Logs{
			Received: taken + l.inherited.spans, Kept: window.Kept + l.inherited.kept, Dropped: window.Dropped, Recalled: n.Spool.LogOutbox.Recalled,
			ReceivedBytes: l.receivedBytes, KeptBytes: l.keptBytes, SavedBytes: max(l.savedBytes, 0),
		},
		Held: taken - l.entered + window.Held, Inherited: l.inherited.spans, InheritedKept: l.inherited.kept, Export: n.Spool.LogOutbox.Exports.Stats(), Bytes: int64(l.Account.Used()),
	}
	s.Lost = s.Export.Rejected + s.Export.Damaged + l.inherited.lost
	return s
}

// logBatch is a windowBatch of logs.
type logBatch struct{ windowBatch }

var (
	markKeptLog     = &otlp.Mark{Attributes: []otlp.Attribute{wouldKeep}}
	markRecalledLog = &otlp.Mark{Attributes: []otlp.Attribute{wasRecalled}}
)

// Keep implements decide.SpanHolder.
func (b *logBatch) Keep(part decide.HeldPart, why decide.Outcome) {
	var mark *otlp.Mark
	if b.core.config.DryRun {
		mark = markKeptLog
	} else if why.Rule == evidence.ByRequest {
		mark = markRecalledLog
	}
	b.core.Logs.keptBytes += int64(part.Size)
	b.core.Spool.LogOutbox.Keep(b.tenant, spool.Part{Record: b.recordOf(part), ID: why.ID, Mark: mark, Spans: part.Spans, Cause: evidence.NoPolicy}, int(part.Size), 0)
	b.endPart()
}

// Drop implements decide.SpanHolder.
func (b *logBatch) Drop(part decide.HeldPart, why decide.Outcome) {
	b.core.Logs.savedBytes += int64(part.Size)
	b.drop(part, &why)
}
