package jaeger

import (
	"cmp"
	"errors"
	"strconv"

	"github.com/tailbatch/tailbatch/extension/status/internal/jaeger/storage"
	"github.com/tailbatch/tailbatch/internal/query"
)

func queryOf(p *storage.TraceQueryParameters) (query.Query, error) {
	q := query.Query{
		Conditions: query.Conditions{Service: p.GetServiceName(), Name: p.GetOperationName(), MinDuration: p.GetDurationMin().AsDuration(), MaxDuration: p.GetDurationMax().AsDuration()},
		Start:      query.Nanoseconds(p.GetStartTimeMin().AsTime()), End: query.Nanoseconds(p.GetStartTimeMax().AsTime()),
		Limit: min(cmp.Or(max(int(p.GetSearchDepth()), 0), query.DefaultLimit), query.MaxLimit),
	}
	if len(p.ProtoReflect().GetUnknown()) > 0 {
		return q, errors.New("the query has a filter or pages, which this storage does not take")
	}
	for _, a := range p.GetAttributes() {
		text, err := textOf(a.GetValue())
		// Jaeger shows a span's status and kind as tags.
		switch isError, notBool := strconv.ParseBool(text); {
		case err != nil:
			return q, err
		case a.GetKey() == "error" && notBool == nil:
			q.Error = &isError
		case a.GetKey() == "span.kind":
			q.Kind = text
		default:
			q.Attribute = append(q.Attribute, a.GetKey()+"="+text)
		}
	}
	_, err := q.NewSpanMatcher()
	return q, err
}

func textOf(value *storage.AnyValue) (string, error) {
	switch v := value.GetValue().(type) {
	case *storage.AnyValue_StringValue:
		return v.StringValue, nil
	case *storage.AnyValue_BoolValue:
		return strconv.FormatBool(v.BoolValue), nil
	case *storage.AnyValue_IntValue:
		return strconv.FormatInt(v.IntValue, 10), nil
	case *storage.AnyValue_DoubleValue:
		return strconv.FormatFloat(v.DoubleValue, 'g', -1, 64), nil
	default:
		return "", errors.New("attributes: a value must be a string, a number or a boolean")
	}
}
