package otlp

import (
	"math"

	"go.opentelemetry.io/collector/pdata/ptrace"
	"google.golang.org/protobuf/encoding/protowire"
)

// heaviestPart is the most that is decoded with no memory reserved for it. No part of up to lightPart bytes weighs that much.
const heaviestPart, lightPart = 1 << 20, 4 << 10

// place is a checked span and the messages that it is in. Each is decoded at most once, and only if it is asked for.
type place struct {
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

func (p *place) decoded() (ptrace.ResourceSpans, ptrace.ScopeSpans, ptrace.Span) {
	if !p.resource.done {
		p.own = appendOthers(p.own[:0], p.resource.encoded, resourceSpans)
		p.decode(&p.resource, 0)
	}
	if !p.scope.done {
		p.own = appendOthers(p.own[:0], p.scope.encoded, scopeSpans)
		p.decode(&p.scope, 1)
	}
	if !p.span.done {
		p.own = append(p.own[:0], p.span.encoded...)
		p.decode(&p.span, 2)
	}
	return p.resource.decoded, p.scope.decoded.ScopeSpans().At(0), p.span.decoded.ScopeSpans().At(0).Spans().At(0)
}

// decode takes own as the fields of a message that lies that deep in a ResourceSpans.
func (p *place) decode(into *part, depth int) {
	for range depth {
		p.own, p.around = appendChild(p.around[:0], 2, p.own), p.own
	}
	p.around = appendChild(p.around[:0], 1, p.own)
	if len(p.around) > lightPart && Weight(p.around) > heaviestPart {
		p.tooHeavy = true
		into.decoded = ptrace.NewResourceSpans()
		into.done = true
		into.decoded.ScopeSpans().AppendEmpty().Spans().AppendEmpty()
		return
	}
	td, _ := new(ptrace.ProtoUnmarshaler).UnmarshalTraces(p.around) // every part of it has been checked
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
