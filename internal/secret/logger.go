package secret

import (
	"slices"
	"strings"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// Logger hides the secrets in errors and other text, and the URLs' in every field. Messages pass as they are, since the debug exporter's are users' data.
func Logger(logger *zap.Logger) *zap.Logger {
	return logger.WithOptions(zap.WrapCore(func(inner zapcore.Core) zapcore.Core { return core{inner} }))
}

type core struct{ zapcore.Core }

func (c core) With(fields []zapcore.Field) zapcore.Core { return core{c.Core.With(hideFields(fields))} }

// Check leaves the choice to the inner core, which may sample.
func (c core) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if c.Core.Check(entry, nil) == nil {
		return checked
	}
	return checked.AddCore(entry, c)
}

func (c core) Write(entry zapcore.Entry, fields []zapcore.Field) error {
	return c.Core.Write(entry, hideFields(fields))
}

func hideFields(fields []zapcore.Field) []zapcore.Field {
	fields = slices.Clone(fields)
	for i, f := range fields {
		if err, ok := f.Interface.(error); ok && f.Type == zapcore.ErrorType {
			fields[i].Interface = Error(err)
		} else if f.Type == zapcore.StringType && (f.Key == "message" || f.Key == "error" || strings.Contains(f.String, " ")) {
			fields[i].String = Hide(f.String)
		} else if f.Type == zapcore.StringType { // a name, which may well be that of a user too
			fields[i].String = hideURLs(f.String)
		}
	}
	return fields
}
