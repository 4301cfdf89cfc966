package host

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

// StopAfter stops the collector once job is done. Call cancel as soon as the collector is stopping, for whatever reason.
//
// The Collector has no call for that, and SIGTERM is the only orderly stop that it does not report as a failure.
// A fatal status event logs an error even on success, and deadlocks if a signal has already begun a shutdown.
// A config provider's watcher can stop it too, but also with an error, and only if the config came from that provider.
func StopAfter(job context.Context, h component.Host) (cancel func()) {
	running, stop := context.WithCancel(context.Background())
	unwatch := context.AfterFunc(job, func() {
		if runtime.GOOS == "windows" { // which has no SIGTERM to send
			componentstatus.ReportStatus(h, componentstatus.NewFatalErrorEvent(context.Cause(job)))
			return
		}
		// The Collector starts to listen some time after Ready, so the signal is repeated.
		// Until it listens, and after it has stopped, this listener keeps the signal from killing the process.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGTERM)
		self, _ := os.FindProcess(os.Getpid()) // it cannot fail on Unix
		for running.Err() == nil {
			_ = self.Signal(syscall.SIGTERM) // a process may always signal itself
			time.Sleep(10 * time.Millisecond)
		}
	})
	return func() {
		unwatch()
		stop()
	}
}
