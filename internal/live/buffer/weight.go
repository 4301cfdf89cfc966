package buffer

// A kind is a message of OTLP.
type kind uint8

const (
	text kind = iota
	tracesData
	resourceSpans
	resource
	scopeSpans
	scope
	span
	event
	link
	keyValue
	anyValue
	array
	keyValueList
	entityRef
)

// kinds has what pdata allocates for a message, with its place in a slice that append has grown, and the kinds of its fields.
var kinds = [...]struct {
	bytes  int
	fields [16]kind
}{
	text:          {bytes: 8},
	tracesData:    {fields: [16]kind{1: resourceSpans}},
	resourceSpans: {bytes: 144, fields: [16]kind{1: resource, 2: scopeSpans}},
	resource:      {fields: [16]kind{1: keyValue, 3: entityRef}},
	scopeSpans:    {bytes: 128, fields: [16]kind{1: scope, 2: span}},
	scope:         {fields: [16]kind{3: keyValue}},
	span:          {bytes: 240, fields: [16]kind{9: keyValue, 11: event, 13: link}},
	event:         {bytes: 80, fields: [16]kind{3: keyValue}},
	link:          {bytes: 96, fields: [16]kind{4: keyValue}},
	keyValue:      {bytes: 64, fields: [16]kind{2: anyValue}},
	anyValue:      {bytes: 32, fields: [16]kind{5: array, 6: keyValueList}},
	array:         {bytes: 32, fields: [16]kind{1: anyValue}},
	keyValueList:  {bytes: 32, fields: [16]kind{1: keyValue}},
	entityRef:     {bytes: 112},
}

// Weight estimates the memory that encoded TracesData takes once it is decoded. That can be fifty times its length.
func Weight(otlp []byte) int { return weigh(otlp, tracesData) }

func weigh(message []byte, k kind) int {
	weight := kinds[k].bytes
	if k == text {
		return weight + len(message)
	}
	for len(message) > 0 {
		number, value, size := nextField(message)
		if number != 0 {
			weight += weigh(value, kinds[k].fields[number])
		}
		message = message[size:]
	}
	return weight
}
