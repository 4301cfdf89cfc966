package otlp

import (
	"math"

	"go.opentelemetry.io/collector/pdata/ptrace"
	"google.golang.org/protobuf/encoding/protowire"
)

// heaviestPart is the most that is decoded with no memory reserved for it. No part of up to lightPart bytes weighs that much.
const heaviestPart, lightPart = 1 << 20, 4 << 10

// spanDecoder holds a checked span and the messages that it is in. Each is decoded at most once, and only if it is asked for.
type spanDecoder struct {
	resource, scope, span part
	// tooHeavy says that a part was left empty, so that the caller has to decode the request.
	tooHeavy    bool
	own, around []byte
}

// part is a message, and once it is decoded, a ResourceSpans that holds only that.
type part struct {
	encoded []byte
	decoded ptrace.ResourceSpans
	done    bool
}

func (d *spanDecoder) decoded() (ptrace.ResourceSpans, ptrace.ScopeSpans, ptrace.Span) {
	if !d.resource.done {
		d.own = appendOthers(d.own[:0], d.resource.encoded, resourceSpans)
		d.decode(&d.resource, 0)
	}
	if !d.scope.done {
		d.own = appendOthers(d.own[:0], d.scope.encoded, scopeSpans)
		d.decode(&d.scope, 1)
	}
	if !d.span.done {
		d.own = append(d.own[:0], d.span.encoded...)
		d.decode(&d.span, 2)
	}
	return d.resource.decoded, d.scope.decoded.ScopeSpans().At(0), d.span.decoded.ScopeSpans().At(0).Spans().At(0)
}

// decode takes own as the fields of a message that lies that deep in a ResourceSpans.
func (d *spanDecoder) decode(into *part, depth int) {
	for range depth {
		d.own, d.around = appendChild(d.around[:0], 2, d.own), d.own
	}
	d.around = appendChild(d.around[:0], 1, d.own)
	if len(d.around) > lightPart && Weight(d.around) > heaviestPart {
		d.tooHeavy = true
		into.decoded = ptrace.NewResourceSpans()
		into.done = true
		into.decoded.ScopeSpans().AppendEmpty().Spans().AppendEmpty()
		return
	}
	td, _ := new(ptrace.ProtoUnmarshaler).UnmarshalTraces(d.around) // every part of it has been checked
	into.decoded = td.ResourceSpans().At(0)
	into.done = true
}

func appendChild(m []byte, number protowire.Number, child []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(m, number, protowire.BytesType), child)
}

// appendOthers copies a message's fields, but for its scopes or spans.
func appendOthers(to, m []byte, k kind) []byte {
	var f field
	for again := (reader{most: math.MaxInt}); len(m) > 0; {
		rest := again.next(m, k, &f)
		if f.number != 2 {
			to = append(to, m[:len(m)-len(rest)]...)
		}
		m = rest
	}
	return to
}
