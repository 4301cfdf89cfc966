package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/lab/recording"
	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
	"github.com/tailbatch/tailbatch/internal/status/progress"
)

type replayOptions struct {
	replay.Traffic
	nodes, sinkPort  int
	collector        string
	duration, settle time.Duration
	seed             uint64
	stay             bool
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
			case o.stay && o.nodes == 0:
				return errors.New("--stay goes with --nodes")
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
	flags.BoolVar(&o.stay, "stay", false, "with --nodes, keep them running under traffic until Ctrl-C")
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
	sink, err := testbed.Serve(o.sinkPort, r)
	if err != nil {
		return err
	}
	defer sink.Close()
	nodes, err := testbed.NewFleet()
	if err != nil {
		return err
	}
	defer nodes.Close()
	if o.nodes > 0 {
		if err := o.startNodes(ctx, nodes, sink.Port, o.wait(requests), out); err != nil {
			return err
		}
		r.Change(func(t *replay.Traffic) { t.Targets = testbed.URLs(nodes.Nodes) })
	}

	fmt.Fprintf(out, "sending %.0f spans a second to %d nodes for %v\n", o.SpansPerSecond, o.nodes+len(o.Targets), o.duration)
	sending, stop := context.WithTimeout(ctx, o.duration)
	defer stop()
	sent := progress.Timed(ctx, o.duration, "sending")
	err = r.Play(ctx, sending.Done())
	sent()
	if err != nil {
		return err
	}
	if err := o.check(ctx, r, nodes.Nodes, out); err != nil || o.nodes == 0 {
		return err
	}
	if !o.stay {
		fmt.Fprintln(out, "The nodes stop now. With --stay, or STAY=1 for make, they stay up to be looked at.")
		return nil
	}
	fmt.Fprintf(out, "The traffic goes on until Ctrl-C. Open %s\n", nodes.Nodes[0].StatusURL)
	progress.End(ctx)
	if err := r.Play(ctx, nil); ctx.Err() == nil {
		return err
	}
	return nil
}

func (o *replayOptions) check(ctx context.Context, r *replay.Replay, nodes []*testbed.Node, out io.Writer) error {
	defer progress.Timed(ctx, 0, "waiting for the verdicts")()
	ctx, cancel := context.WithTimeout(ctx, o.settle)
	defer cancel()
	unsettled := errors.Join(testbed.Until(ctx, "the kept traces", func() (bool, error) { return r.Tally(nil).Complete(), nil }), testbed.AwaitEmpty(ctx, nodes))
	tally := r.Tally(nil)
	fmt.Fprintf(out, "%d spans acknowledged, %d refused\ntraces with an error: %v\nother traces kept: %d\n", r.Acknowledged.Load(), r.Refused.Load(), tally, tally.Others)
	if unsettled != nil || tally.Whole == 0 {
		return errors.Join(errors.New("not every trace with an error came back whole, or none had one"), unsettled)
	}
	if len(nodes) == 0 {
		return nil
	}
	return showNodes(ctx, r, nodes, out)
}
