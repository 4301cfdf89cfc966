package coordinator

import (
	"context"
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/component/componentstatus"
)

// exit stops the collector when the job ends. The collector has no call for
// that. Its fatal status event logs an error even on success, and deadlocks if
// a signal has already begun a shutdown, so the process sends itself SIGTERM.
type exit struct {
	host     component.Host
	stopping context.Context
	stop     context.CancelFunc
}

func newExit(host component.Host) *exit {
	e := &exit{host: host}
	e.stopping, e.stop = context.WithCancel(context.Background())
	return e
}

// after stops the collector once job is done.
func (e *exit) after(job context.Context) {
	go func() {
		select {
		case <-job.Done():
		case <-e.stopping.Done():
		}
		if e.stopping.Err() != nil {
			return
		}
		if runtime.GOOS == "windows" { // which has no SIGTERM to send
			componentstatus.ReportStatus(e.host, componentstatus.NewFatalErrorEvent(context.Cause(job)))
			return
		}
		e.signal()
	}()
}

// signal repeats, since the collector starts to listen only some time after
// Ready. Until it does, and after it stops, our own listener keeps the signal
// from killing the process.
func (e *exit) signal() {
	signal.Notify(make(chan os.Signal, 1), syscall.SIGTERM)
	self, _ := os.FindProcess(os.Getpid()) // cannot fail on Unix
	ticker := time.NewTicker(10 * time.Millisecond)
	defer ticker.Stop()
	for e.stopping.Err() == nil {
		_ = self.Signal(syscall.SIGTERM) // a process may always signal itself
		<-ticker.C
	}
}

// cancel says that the collector is already stopping.
func (e *exit) cancel() { e.stop() }
