// Package scorertest is a stand-in for the collector, with which the lab tests itself. It speaks the
// contest's protocol, but is told its report instead of working it out.
package scorertest

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync/atomic"
)

// The variables that script a fake.
const (
	// ReportEnv holds the text to report.
	ReportEnv = "FAKE_REPORT"
	// FaultEnv names what to do wrong: "refuse" to start, "crash" after the parameter, "linger" at the
	// end, stay "silent", or report "twice".
	FaultEnv = "FAKE_FAULT"
)

// RunIfCollector plays the collector and exits, if this process has a collector's command line.
// A test binary calls it from TestMain, and can then name itself as the collector.
func RunIfCollector() {
	if len(os.Args) < 3 || os.Args[1] != "--config" {
		return
	}
	if err := run(os.Args[2], os.Getenv(FaultEnv)); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func run(preset, fault string) error {
	if fault == "refuse" {
		return errors.New("the fake refuses to start")
	}
	if preset == "preset:files" {
		_, err := fmt.Println(os.Getenv(ReportEnv))
		return err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:"+os.Getenv("SERVER_PORT"))
	if err != nil {
		return err
	}
	return Serve(listener, func(source string) error {
		var err error
		switch {
		case fault == "crash":
			return errors.New("the fake crashed")
		case fault == "silent":
		case preset == "preset:contest-filter":
			err = download(source + "/" + os.Getenv("TRACE_FILE"))
		case fault == "twice":
			err = errors.Join(Report(source, os.Getenv(ReportEnv)), Report(source, os.Getenv(ReportEnv)))
		default:
			err = Report(source, os.Getenv(ReportEnv))
		}
		if fault == "linger" {
			select {}
		}
		return err
	})
}

// Serve answers the scorer on listener until it has been told the source's address, and has done work with it.
// It is not ready when first asked, and refuses a parameter that comes before it is.
func Serve(listener net.Listener, work func(source string) error) error {
	defer listener.Close()
	var polls atomic.Int64
	sources := make(chan string, 1)
	mux := http.NewServeMux()
	mux.HandleFunc("GET /ready", func(w http.ResponseWriter, _ *http.Request) {
		if polls.Add(1) == 1 {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	mux.HandleFunc("GET /setParameter", func(w http.ResponseWriter, r *http.Request) {
		if polls.Load() < 2 {
			w.WriteHeader(http.StatusConflict)
			return
		}
		w.Header().Set("Content-Length", "0")
		if http.NewResponseController(w).Flush() == nil {
			sources <- "http://127.0.0.1:" + r.FormValue("port")
		}
	})
	go func() { _ = http.Serve(listener, mux) }() // It ends when the listener closes.
	return work(<-sources)
}

// Report sends the source a report.
func Report(source, report string) error {
	response, err := http.PostForm(source+"/api/finished", url.Values{"result": {report}})
	if err != nil {
		return err
	}
	return response.Body.Close()
}

func download(address string) error {
	request, err := http.NewRequest(http.MethodGet, address, nil)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(os.Args, func(arg string) bool { return strings.HasSuffix(arg, "ranges.mode=always") }) {
		request.Header.Set("Range", "bytes=0-")
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusBadRequest {
		return fmt.Errorf("%s: %s", address, response.Status)
	}
	_, err = io.Copy(io.Discard, response.Body)
	return err
}
