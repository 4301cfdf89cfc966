package exchange

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// lastError holds the outcome of the latest attempt at something. It is safe for concurrent use.
type lastError struct{ err atomic.Pointer[error] }

func (l *lastError) set(err error) { l.err.Store(&err) }

func (l *lastError) get() error {
	if err := l.err.Load(); err != nil {
		return *err
	}
	return nil
}

// These codes, and the keys below, are from the server's jetstream_errors_generated.go.
const (
	codeTooLarge  = 10054
	codeNoCluster = 10074
)

var remedies = map[jetstream.ErrorCode]string{
	10002:         "the NATS account is full: raise its max_memory, or lower log::max_size_mib or log::replicas",
	10028:         "the NATS account, or its server, is full: raise max_memory or max_memory_store, delete unused streams, or lower log::max_size_mib",
	10023:         "the NATS servers are full: raise max_memory_store, or lower log::max_size_mib",
	10005:         "too few NATS servers have room for the stream: check log::replicas, log::max_size_mib and max_memory_store",
	10026:         "the NATS account is full: each node needs a consumer, so raise max_consumers",
	10027:         "the NATS account is full: raise max_streams, or delete unused streams",
	10122:         "the stream is too large for the NATS account: raise memory_max_stream_bytes, or lower log::max_size_mib",
	10120:         "the NATS account has no JetStream limits for this log::replicas",
	codeNoCluster: "this NATS server is not in a cluster: leave log::replicas unset",
	10039:         "the NATS account has no JetStream: enable it, or set domain if it is on another server",
	10076:         "this NATS server has no JetStream: enable it, or set domain if it is on another server",
}

func codeOf(err error) jetstream.ErrorCode {
	if answer, ok := errors.AsType[*jetstream.APIError](err); ok {
		return answer.ErrorCode
	}
	return 0
}

// withRemedy puts the likely cause of a NATS error, and its remedy, before it.
func withRemedy(err error) error {
	remedy := remedies[codeOf(err)]
	switch {
	case err == nil:
		return nil
	case errors.Is(err, nats.ErrNoResponders):
		remedy = "no JetStream answers: enable it, or check domain, and that the leaf node is connected"
	case errors.Is(err, nats.ErrMaxPayload):
		remedy = "the NATS server's max_payload is too small for JetStream's requests: raise it to 1 KiB or more"
	case strings.Contains(strings.ToLower(err.Error()), nats.MAX_ACCOUNT_CONNECTIONS_ERR): // it comes as text during the handshake
		remedy = "the NATS account is full: raise its max_connections"
	case remedy == "":
		return err
	}
	return fmt.Errorf("%s (%w)", remedy, err)
}
