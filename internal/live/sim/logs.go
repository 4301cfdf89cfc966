package sim

import (
	"context"

	"go.opentelemetry.io/collector/pdata/plog"

	"github.com/tailbatch/tailbatch/internal/live/export"
	"github.com/tailbatch/tailbatch/internal/otlp"
)

// GiveLogs is Give for log records.
func (n *Node) GiveLogs(who string, ld plog.Logs) (err error) {
	if !n.Up || n.Stopping {
		return ErrDown
	}
	r, err := n.Scanner.ScanLogs(otlp.Tenant{Metadata: map[string][]string{TenantKey: {who}}}.Context(context.Background()), ld)
	if err != nil {
		return err
	}
	defer n.Scanner.Reuse(r)
	defer n.survive(&err)
	if err := n.Logs.Admitter.Admit(r, 0); err != nil {
		return err
	}
	prepared, err := n.Logs.Admitter.Prepare(r)
	if err == nil {
		n.logLane.Add(r, prepared)
	}
	return err
}

// exportLogs has a backend that answers at once.
func (n *Node) exportLogs() {
	for exports := n.Spool.LogOutbox.Exports; !n.paused; {
		if r := exports.Next(n.now()); r != nil {
			exports.Done(n.now(), r, n.deliverLogs(r))
		} else if !n.useDisk() {
			return
		}
	}
}

func (n *Node) deliverLogs(r *export.Request) error {
	ld, err := new(plog.ProtoUnmarshaler).UnmarshalLogs(otlp.UnwrapLogs(r.OTLP))
	if err != nil {
		return err
	}
	var tenant string
	if values := r.Tenant.Metadata[TenantKey]; values != nil {
		tenant = values[0]
	}
	return n.fleet.LogBackend(tenant, ld)
}
