// Package otlp reads, cuts and marks encoded OTLP without decoding them, and tells apart the tenants that send them.
//
// It takes exactly what pdata takes, since the spans that are kept are decoded later. A fuzzer holds the two together.
package otlp

// Wire types.
const (
	varint     = 0
	fixed64    = 1
	delimited  = 2
	startGroup = 3
	endGroup   = 4
	fixed32    = 5
)

// A kind is what a field holds: a message of OTLP, or something plain.
type kind uint8

const (
	unknown kind = iota
	number
	long
	short
	text
	traceID
	spanID
	// Those from here on are messages.
	tracesData
	resourceSpans
	resource
	entityRef
	scopeSpans
	scope
	span
	event
	link
	status
	logRecord
	// Those from here on count towards pdata's limit on depth.
	keyValue
	anyValue
	array
	keyValueList
)

// maxDepth is pdata's.
const maxDepth = 100

// deprecatedScopeSpans is the field of ResourceSpans that once had the scopes.
const deprecatedScopeSpans = 1000

// kinds has each one's wire type; what pdata allocates for it, with its place in a slice that append has grown; and its fields.
var kinds = [...]struct {
	wire   uint8
	weight int32
	fields [17]kind
}{
	number:        {wire: varint},
	long:          {wire: fixed64},
	short:         {wire: fixed32},
	text:          {wire: delimited, weight: 8},
	traceID:       {wire: delimited},
	spanID:        {wire: delimited},
	tracesData:    {delimited, 0, [17]kind{1: resourceSpans}},
	resourceSpans: {delimited, 144, [17]kind{1: resource, 2: scopeSpans, 3: text}},
	resource:      {delimited, 0, [17]kind{1: keyValue, 2: number, 3: entityRef}},
	entityRef:     {delimited, 112, [17]kind{1: text, 2: text, 3: text, 4: text}},
	scopeSpans:    {delimited, 128, [17]kind{1: scope, 2: span, 3: text}},
	scope:         {delimited, 0, [17]kind{1: text, 2: text, 3: keyValue, 4: number}},
	span: {delimited, 240, [17]kind{
		1: traceID, 2: spanID, 3: text, 4: spanID, 5: text, 6: number, 7: long, 8: long,
		9: keyValue, 10: number, 11: event, 12: number, 13: link, 14: number, 15: status, 16: short,
	}},
	event:        {delimited, 80, [17]kind{1: long, 2: text, 3: keyValue, 4: number}},
	link:         {delimited, 96, [17]kind{1: traceID, 2: spanID, 3: text, 4: keyValue, 5: number, 6: short}},
	status:       {delimited, 0, [17]kind{2: text, 3: number}},
	logRecord:    {delimited, 0, [17]kind{1: long, 2: number, 3: text, 5: anyValue, 6: keyValue, 7: number, 8: short, 9: traceID, 10: spanID, 11: long, 12: text}},
	keyValue:     {delimited, 64, [17]kind{1: text, 2: anyValue, 3: number}},
	anyValue:     {delimited, 32, [17]kind{1: text, 2: number, 3: number, 4: long, 5: array, 6: keyValueList, 7: text, 8: number}},
	array:        {delimited, 32, [17]kind{1: anyValue}},
	keyValueList: {delimited, 32, [17]kind{1: keyValue}},
}
