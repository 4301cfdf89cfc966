package testbed

import "fmt"

// A scenario or a benchmark is a script. Like a test, it ends at the first step that fails, so it need not pass errors up.
// Check, Must and Require may be called only under Try or Run, and on their goroutine.

// scriptFailure is the value of the panic that ends a script.
type scriptFailure struct{ err error }

// Try runs a script, and returns the error that ended it, if any did.
func Try(script func()) (err error) {
	defer func() {
		switch value := recover().(type) {
		case nil:
		case scriptFailure:
			err = value.err
		default:
			panic(value)
		}
	}()
	script()
	return nil
}

// Check ends the script unless err is nil.
func Check(err error) {
	if err != nil {
		panic(scriptFailure{err})
	}
}

// Must is Check for a call that also returns a value.
func Must[T any](value T, err error) T {
	Check(err)
	return value
}

// Require ends the script with a message unless a condition holds.
func Require(holds bool, format string, args ...any) {
	if !holds {
		Check(fmt.Errorf(format, args...))
	}
}
