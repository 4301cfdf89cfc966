package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/lab/recording"
	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
	"github.com/tailbatch/tailbatch/internal/status"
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
With --nodes that is 5s to 30s, and a trace that was dropped is then found and recalled.`,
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
			return testbed.Run(cmd.Context(), func(r *testbed.Rig) { o.run(r, requests, cmd.OutOrStdout()) })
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

func (o *replayOptions) run(r *testbed.Rig, requests []ptrace.Traces, out io.Writer) {
	r.Use(testbed.Must(replay.New(requests, o.seed, o.Traffic)))
	// The wait is as short as a round allows, since a recall is shown only once the windows are empty.
	wait := time.Duration(min(5+2*float64(replay.SpanCount(requests))/o.SpansPerSecond, 30)) * time.Second
	spec := r.ServeBackend(o.sinkPort, o.collector, wait)
	if o.nodes > 0 {
		o.startNodes(r, spec, out)
	}
	fmt.Fprintf(out, "sending %.0f spans a second to %d nodes for %v\n", o.SpansPerSecond, o.nodes+len(o.Targets), o.duration)
	o.send(r)
	o.check(r, out)
	switch {
	case o.stay:
		fmt.Fprintf(out, "The traffic goes on until Ctrl-C. Open %s\n", r.Fleet.Nodes[0].StatusURL)
		progress.End(r.Ctx)
		if err := r.Traffic().Play(r.Ctx, nil); r.Ctx.Err() == nil {
			testbed.Check(err)
		}
	case o.nodes > 0:
		fmt.Fprintln(out, "The nodes stop now. With --stay, or STAY=1 for make, they stay up to be looked at.")
	}
}

func (o *replayOptions) startNodes(r *testbed.Rig, spec testbed.NodeSpec, out io.Writer) {
	ctx, cancel := testbed.WithTimeout(r.Ctx, time.Minute)
	defer cancel()
	spec.Overlay = "preset:raw"
	testbed.Check(r.Fleet.Embedded(ctx, o.nodes, spec.With(testbed.RecallConfig...)))
	for _, n := range r.Fleet.Nodes {
		fmt.Fprintf(out, "node %s keeps errors; its status page is %s\n", n.Name, n.StatusURL)
	}
	r.SendTo(r.Fleet.Nodes...)
}

func (o *replayOptions) send(r *testbed.Rig) {
	defer progress.Timed(r.Ctx, o.duration, "sending")()
	stop := r.Play()
	r.Sleep(o.duration)
	stop()
}

func (o *replayOptions) check(r *testbed.Rig, out io.Writer) {
	defer progress.Timed(r.Ctx, 0, "waiting for the verdicts")()
	ctx, cancel := testbed.WithTimeout(r.Ctx, o.settle)
	defer cancel()
	unsettled := errors.Join(r.AwaitKept(ctx), testbed.AwaitEmpty(ctx, r.Fleet.Nodes))
	tally := r.Traffic().Tally(nil)
	fmt.Fprintf(out, "%d spans acknowledged, %d refused\ntraces with an error: %v\nother traces kept: %d\n",
		r.Traffic().Acknowledged.Load(), r.Traffic().Refused.Load(), tally, tally.Others)
	if unsettled != nil || tally.Whole == 0 {
		testbed.Check(errors.Join(errors.New("not every trace with an error came back whole, or none had one"), unsettled))
	}
	if o.nodes > 0 {
		showNodes(ctx, r, out)
	}
}

// showNodes says what each node has done. It explains a kept trace. It then searches for a dropped one, and recalls it.
func showNodes(ctx context.Context, r *testbed.Rig, out io.Writer) {
	fmt.Fprintln(out)
	var kept string
	for _, n := range r.Fleet.Nodes {
		live := getFirst[struct{ Live status.Live }](ctx, n, "/status.json").Live
		fmt.Fprintf(out, "node %s received %d spans, kept %d, dropped %d, and told its peers %.0f bytes\n",
			n.Name, live.Spans.Received, live.Spans.Kept, live.Spans.Dropped, r.Sum([]*testbed.Node{n}, "exchange_bytes", "direction=sent"))
		for _, recent := range live.Recent {
			kept = recent.ID
		}
	}
	first := r.Fleet.Nodes[0]
	showTrace(ctx, first, kept, "kept", out)
	dropped := findDropped(ctx, first, out)
	ids, spans := r.Traffic().Expect(1, func(t replay.Trace) bool { return t.ID.String() == dropped })
	if len(ids) == 0 {
		return
	}
	showTrace(ctx, first, ids[0].String(), "dropped", out)
	answer := testbed.Must(first.Recall(ctx, ids...))
	testbed.Check(r.AwaitKept(ctx))
	fmt.Fprintf(out, "  Recalled: nodes %s found %d of its %d spans, and it is whole at the backend.\n\nPASS\n", strings.Join(answer.Answered, ", "), answer.Spans(), spans)
}

// findDropped returns a trace's id. It asks for one of the generated sample's customers, and for anyone's if the sample has no such.
func findDropped(ctx context.Context, n *testbed.Node, out io.Writer) string {
	for _, route := range []string{"/search.json?attribute=customer=acme", "/search.json?limit=1000"} {
		var answer struct {
			Traces []struct {
				ID            string `json:"trace_id"`
				Service, Name string
				Spans         int
				Kept          bool
			}
		}
		testbed.Check(json.Unmarshal(testbed.Must(n.Call(ctx, http.MethodGet, route, "")), &answer))
		for _, t := range answer.Traces {
			if !t.Kept {
				fmt.Fprintf(out, "\n%s%s\n  finds a trace that was dropped: %q of %q, with %d spans.\n", n.StatusURL, route, t.Name, t.Service, t.Spans)
				return t.ID
			}
		}
	}
	return ""
}

func showTrace(ctx context.Context, n *testbed.Node, id, want string, out io.Writer) {
	e := getFirst[struct {
		Outcome, Headline string
		Details           []string
	}](ctx, n, "/explain.json?trace="+id)
	fmt.Fprintf(out, "\ntrace %s\n  %s.\n  %s\n", id, e.Headline, strings.Join(e.Details, "\n  "))
	testbed.Require(e.Outcome == want, "that trace was %s, and node %s calls it %s", want, n.Name, e.Outcome)
}

// getFirst returns the first item of the list that a route of the status page gives.
func getFirst[T any](ctx context.Context, n *testbed.Node, route string) T {
	var list [1]T
	testbed.Check(json.Unmarshal(testbed.Must(n.Call(ctx, http.MethodGet, route, "")), &list))
	return list[0]
}
