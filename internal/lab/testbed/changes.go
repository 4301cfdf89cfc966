package testbed

import (
	"context"
	"encoding/json"
	"net/http"

	"go.opentelemetry.io/collector/pdata/pcommon"
)

// RecallConfig is the config that gives a node of the fleet preset recall, and a status server that takes changes.
var RecallConfig = []string{
	`extensions::tailbatch_status: {endpoint: "${env:STATUS_ENDPOINT}", allow_changes: true}`,
	"service::extensions: [coordinator, tailbatch_status]",
	`processors::tailbatch::recall::directory: "${env:NODE_DIR}/recall"`,
}

// Call sends JSON to the node's status server, and returns what it answers. Any status but 200 is an error.
func (n *Node) Call(ctx context.Context, method, path, body string) ([]byte, error) {
	return n.request(ctx, method, n.StatusURL+path, body)
}

// RecallAnswer is the answer to a recall.
type RecallAnswer struct {
	Traces []struct {
		Spans   int
		Earlier int `json:"already_recalled"`
	}
	Answered       []string
	NoAnswer       []string `json:"no_answer"`
	WithoutRecall  []string `json:"without_recall"`
	CannotTakePart []string `json:"cannot_take_part"`
}

// Spans sums those that are now on their way.
func (r *RecallAnswer) Spans() (spans int) {
	for _, t := range r.Traces {
		spans += t.Spans
	}
	return spans
}

// Recall asks the fleet, through this node.
func (n *Node) Recall(ctx context.Context, ids ...pcommon.TraceID) (r *RecallAnswer, err error) {
	var texts []string
	for _, id := range ids {
		texts = append(texts, id.String())
	}
	body, _ := json.Marshal(map[string][]string{"trace_ids": texts}) // strings always marshal
	answer, err := n.Call(ctx, http.MethodPost, "/recall", string(body))
	r = new(RecallAnswer)
	if err == nil {
		err = json.Unmarshal(answer, r)
	}
	return r, err
}
