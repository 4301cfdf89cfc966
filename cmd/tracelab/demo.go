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

	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
	"github.com/tailbatch/tailbatch/internal/status"
)

func (o *replayOptions) startNodes(ctx context.Context, nodes *testbed.Fleet, sinkPort int, wait time.Duration, out io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	spec := testbed.NodeSpec{
		Command: []string{o.collector}, Overlay: "preset:raw", Config: testbed.RecallConfig,
		Env: []string{"BACKEND_URL=http://" + testbed.Loopback(sinkPort), "DECISION_WAIT=" + wait.String()},
	}
	if err := nodes.Embedded(ctx, o.nodes, spec); err != nil {
		return err
	}
	for _, n := range nodes.Nodes {
		fmt.Fprintf(out, "node %s keeps errors; its status page is %s\n", n.Name, n.StatusURL)
	}
	return nil
}

// showNodes says what each has done, and explains a kept trace and a dropped one, which it then recalls.
func showNodes(ctx context.Context, r *replay.Replay, nodes []*testbed.Node, out io.Writer) error {
	fmt.Fprintln(out)
	var kept string
	for _, n := range nodes {
		shown, err := getFirst[struct{ Live status.Live }](ctx, n, "/status.json")
		sent, sentErr := testbed.SumMetric(ctx, []*testbed.Node{n}, "exchange_bytes", "direction=sent")
		if err = errors.Join(err, sentErr); err != nil {
			return err
		}
		spans := shown.Live.Spans
		fmt.Fprintf(out, "node %s received %d spans, kept %d, dropped %d, and told its peers %.0f bytes\n", n.Name, spans.Received, spans.Kept, spans.Dropped, sent)
		for _, recent := range shown.Live.Recent {
			kept = recent.ID
		}
	}
	if err := showTrace(ctx, nodes[0], kept, "kept", out); err != nil {
		return err
	}
	ids, spans := r.Owe(1, func(t replay.Trace) bool { return t.Arrived == 0 })
	if len(ids) == 0 {
		return nil
	}
	if err := showTrace(ctx, nodes[0], ids[0].String(), "dropped", out); err != nil {
		return err
	}
	answer, err := nodes[0].Recall(ctx, ids...)
	if err == nil {
		err = testbed.Until(ctx, "the recalled trace", func() (bool, error) { return r.Tally(nil).Complete(), nil })
	}
	if err == nil {
		fmt.Fprintf(out, "  Recalled: nodes %s found %d of its %d spans, and it is whole at the backend.\n\nPASS\n", strings.Join(answer.Answered, ", "), answer.Spans(), spans)
	}
	return err
}

func showTrace(ctx context.Context, n *testbed.Node, id, want string, out io.Writer) error {
	e, err := getFirst[struct {
		Outcome, Headline string
		Details           []string
	}](ctx, n, "/explain.json?trace="+id)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "\ntrace %s\n  %s.\n  %s\n", id, e.Headline, strings.Join(e.Details, "\n  "))
	if e.Outcome != want {
		return fmt.Errorf("that trace was %s, and node %s calls it %s", want, n.Name, e.Outcome)
	}
	return nil
}

// getFirst reads the list that a route of the status page gives.
func getFirst[T any](ctx context.Context, n *testbed.Node, route string) (T, error) {
	var list [1]T
	body, err := n.Call(ctx, http.MethodGet, route, "")
	if err == nil {
		err = json.Unmarshal(body, &list)
	}
	return list[0], err
}
