package recording

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/jaegertracing/jaeger-idl/model/v1"
	"github.com/open-telemetry/opentelemetry-collector-contrib/pkg/translator/jaeger"
	"go.opentelemetry.io/collector/pdata/ptrace"
)

// jaegerSpan is as Jaeger's page downloads it, which no library outside Jaeger reads. Its times are in microseconds.
type jaegerSpan struct {
	jaegerIDs
	OperationName, ProcessID string
	StartTime, Duration      uint64
	Flags                    model.Flags
	References               []struct {
		jaegerIDs
		RefType string
	}
	Tags jaegerTags
	Logs []struct {
		Timestamp uint64
		Fields    jaegerTags
	}
}

type jaegerIDs struct{ TraceID, SpanID string }

func (j jaegerIDs) read() (model.TraceID, model.SpanID, error) {
	trace, badTrace := model.TraceIDFromString(j.TraceID)
	span, badSpan := model.SpanIDFromString(j.SpanID)
	return trace, span, errors.Join(badTrace, badSpan)
}

type jaegerTags []model.KeyValue

func (tags *jaegerTags) UnmarshalJSON(text []byte) error {
	var all []struct {
		Key, Type string
		Value     json.RawMessage
	}
	err := json.Unmarshal(text, &all)
	for _, tag := range all {
		var number json.Number // Jaeger quotes one that JavaScript would round
		kv := model.KeyValue{Key: tag.Key}
		switch isNumber := json.Unmarshal(tag.Value, &number) == nil; {
		case tag.Type == "int64" && isNumber:
			kv.VType = model.Int64Type
			err = errors.Join(err, json.Unmarshal([]byte(number), &kv.VInt64))
		case tag.Type == "float64" && isNumber:
			kv.VType = model.Float64Type
			err = errors.Join(err, json.Unmarshal([]byte(number), &kv.VFloat64))
		case tag.Type == "bool":
			kv.VType = model.BoolType
			err = errors.Join(err, json.Unmarshal(tag.Value, &kv.VBool))
		default:
			err = errors.Join(err, json.Unmarshal(tag.Value, &kv.VStr))
		}
		*tags = append(*tags, kv)
	}
	return err
}

func (j *jaegerSpan) read() (span *model.Span, err error) {
	span = &model.Span{
		OperationName: j.OperationName, Flags: j.Flags, Tags: j.Tags,
		StartTime: model.EpochMicrosecondsAsTime(j.StartTime), Duration: time.Duration(j.Duration) * time.Microsecond,
	}
	span.TraceID, span.SpanID, err = j.jaegerIDs.read()
	for _, r := range j.References {
		trace, id, bad := r.read()
		err = errors.Join(err, bad)
		span.References = append(span.References, model.SpanRef{TraceID: trace, SpanID: id, RefType: model.SpanRefType(model.SpanRefType_value[r.RefType])})
	}
	for _, log := range j.Logs {
		span.Logs = append(span.Logs, model.Log{Timestamp: model.EpochMicrosecondsAsTime(log.Timestamp), Fields: log.Fields})
	}
	return span, err
}

// readJaeger takes a list of traces. Its errors quote nothing of the file.
func readJaeger(text []byte) (ptrace.Traces, error) {
	var traces []struct {
		Spans     []jaegerSpan
		Processes map[string]struct {
			ServiceName string
			Tags        jaegerTags
		}
	}
	if json.Unmarshal(text, &traces) != nil {
		return ptrace.Traces{}, errors.New("its data is not a list of Jaeger's traces")
	}
	var batches []*model.Batch
	for i, trace := range traces {
		if len(trace.Spans) == 0 {
			return ptrace.Traces{}, fmt.Errorf("%w: trace %d has no spans", errNoDownload, i+1)
		}
		for _, s := range trace.Spans {
			span, err := s.read()
			if err != nil {
				return ptrace.Traces{}, fmt.Errorf("trace %d has an id that is not in hex", i+1)
			}
			process := trace.Processes[s.ProcessID]
			batches = append(batches, &model.Batch{Spans: []*model.Span{span}, Process: &model.Process{ServiceName: process.ServiceName, Tags: process.Tags}})
		}
	}
	return jaeger.ProtoToTraces(batches)
}
