package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/lab/fleet"
	"github.com/tailbatch/tailbatch/internal/lab/recording"
	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/lab/source"
	"github.com/tailbatch/tailbatch/internal/progress"
)

type replayOptions struct {
	replay.Traffic
	nodes, sinkPort  int
	collector        string
	duration, settle time.Duration
	seed             uint64
}

func newReplayCommand() *cobra.Command {
	var o replayOptions
	cmd := &cobra.Command{
		Use:   "replay (--nodes N | --to URL,...) [FILE...]",
		Short: "Send OTLP to live nodes, and check that each trace with an error comes back whole",
		Long: `Send the requests in the files, over and over, each to a node at random. Every round has fresh trace ids,
and only the errors that are planted. A file is any that whatif reads.
With none, a small sample is generated.

Nodes of your own must keep errors, and export over OTLP/HTTP to --sink-port on this host. A round must
take less than their decision_wait, since a trace may be spread over all of it.
With --nodes that is 5s to 30s, and a trace that was dropped is then recalled.`,
		RunE: func(cmd *cobra.Command, files []string) error {
			switch {
			case o.SpansPerSecond < 1:
				return errors.New("--rate must be at least 1")
			case o.ErrorShare <= 0 || o.ErrorShare > 1:
				return errors.New("--errors must be above 0, and at most 1")
			case len(o.Targets) == 0 && (o.nodes < 1 || o.nodes > 26):
				return errors.New("give --to, or --nodes from 1 to 26")
			case o.nodes > 0 && !cmd.Flags().Changed("sink-port"):
				o.sinkPort = 0
			}
			requests, err := loadSample(files, o.seed)
			if err != nil {
				return err
			}
			return o.run(cmd.Context(), requests, cmd.OutOrStdout())
		},
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&o.Targets, "to", nil, "OTLP/HTTP endpoints of running nodes, such as http://127.0.0.1:4318")
	flags.IntVar(&o.nodes, "nodes", 0, "start this many nodes instead")
	flags.StringVar(&o.collector, "collector", defaultCollector, "collector to start, with --nodes")
	flags.IntVar(&o.sinkPort, "sink-port", 4319, "loopback port on which to take the kept spans")
	flags.Float64Var(&o.SpansPerSecond, "rate", 5000, "spans a second, over all nodes")
	flags.Float64Var(&o.ErrorShare, "errors", 0.01, "share of the traces that get an error")
	flags.DurationVar(&o.duration, "duration", 5*time.Second, "how long to send")
	flags.DurationVar(&o.settle, "settle", time.Minute, "how long to wait for missing spans")
	flags.Uint64Var(&o.seed, "seed", uint64(time.Now().UnixNano()), "decides the ids and the errors")
	flags.Lookup("seed").DefValue = "the time"
	cmd.MarkFlagsMutuallyExclusive("to", "nodes")
	return cmd
}

func loadSample(files []string, seed uint64) ([]ptrace.Traces, error) {
	if len(files) == 0 {
		return replay.Generate(seed), nil
	}
	return recording.Load(files...)
}

// wait is short where a round is, since a recall is shown only once the windows are empty.
func (o *replayOptions) wait(requests []ptrace.Traces) time.Duration {
	spans := 0
	for _, td := range requests {
		spans += td.SpanCount()
	}
	return time.Duration(min(5+2*float64(spans)/o.SpansPerSecond, 30)) * time.Second
}

func (o *replayOptions) run(ctx context.Context, requests []ptrace.Traces, out io.Writer) error {
	r, err := replay.New(requests, o.seed, o.Traffic)
	if err != nil {
		return err
	}
	sink, err := source.Serve(o.sinkPort, r)
	if err != nil {
		return err
	}
	defer sink.Close()
	nodes, err := fleet.New()
	if err != nil {
		return err
	}
	defer nodes.Close()
	if o.nodes > 0 {
		starting, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		spec := fleet.Spec{Command: []string{o.collector}, Config: fleet.Changes, Env: []string{"BACKEND_URL=http://" + fleet.Loopback(sink.Port), "DECISION_WAIT=" + o.wait(requests).String()}}
		if err := nodes.Embedded(starting, o.nodes, spec); err != nil {
			return err
		}
		r.Change(func(t *replay.Traffic) { t.Targets = fleet.URLs(nodes.Nodes) })
	}

	fmt.Fprintf(out, "sending %.0f spans a second to %d nodes for %v\n", o.SpansPerSecond, o.nodes+len(o.Targets), o.duration)
	sending, stop := context.WithTimeout(ctx, o.duration)
	defer stop()
	sent := progress.Timed(ctx, o.duration, "sending")
	err = r.Play(ctx, sending.Done())
	if sent(); err != nil {
		return err
	}
	defer progress.Timed(ctx, 0, "waiting for the verdicts")()
	settling, cancel := context.WithTimeout(ctx, o.settle)
	defer cancel()
	unsettled := fleet.Until(settling, "the kept traces", func() (bool, error) { return r.Tally(nil).Complete(), nil })
	for _, n := range nodes.Nodes {
		one := []*fleet.Node{n}
		received, err := fleet.Sum(ctx, one, "spans", "outcome=received")
		kept, keptErr := fleet.Sum(ctx, one, "spans", "outcome=kept")
		sent, sentErr := fleet.Sum(ctx, one, "exchange_bytes", "direction=sent")
		if err = errors.Join(err, keptErr, sentErr); err != nil {
			return err
		}
		fmt.Fprintf(out, "node %s received %.0f spans, kept %.0f, and told its peers %.0f bytes\n", n.Name, received, kept, sent)
	}
	tally := r.Tally(nil)
	fmt.Fprintf(out, "%d spans acknowledged, %d refused\ntraces with an error: %v\nother traces kept: %d\n", r.Acknowledged.Load(), r.Refused.Load(), tally, tally.Others)
	if unsettled != nil || tally.Whole == 0 {
		return errors.New("not every trace with an error came back whole, or none had one")
	}
	if o.nodes == 0 {
		return nil
	}
	return showRecall(settling, r, nodes.Nodes, out)
}

// showRecall waits until every window is empty, and then asks for a trace that was dropped.
func showRecall(ctx context.Context, r *replay.Replay, nodes []*fleet.Node, out io.Writer) error {
	if err := fleet.Drain(ctx, nodes); err != nil {
		return err
	}
	ids, spans := r.Owe(1, func(t replay.Trace) bool { return t.Arrived == 0 })
	if len(ids) == 0 {
		return nil
	}
	fmt.Fprintf(out, "trace %s had no error, and was dropped; asking node %s to recall it\n", ids[0], nodes[0].Name)
	answer, err := nodes[0].Recall(ctx, ids...)
	if err == nil {
		err = fleet.Until(ctx, "the recalled trace", func() (bool, error) { return r.Tally(nil).Complete(), nil })
	}
	if err == nil {
		fmt.Fprintf(out, "nodes %s found %d of its %d spans, and it is whole at the backend\n", strings.Join(answer.Answered, ", "), answer.Spans(), spans)
	}
	return err
}
