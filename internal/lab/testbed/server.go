package testbed

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"time"
)

// FileServer serves the files in dir, with Content-Length, HEAD, Range, ETag and Last-Modified.
// Bodies go out by sendfile, unless a wrapper hides the ResponseWriter's ReadFrom method.
func FileServer(dir string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet && r.Method != http.MethodHead {
			w.Header().Set("Allow", "GET, HEAD")
			http.Error(w, "only GET and HEAD", http.StatusMethodNotAllowed)
			return
		}
		file, err := os.OpenInRoot(dir, strings.TrimPrefix(r.URL.Path, "/"))
		if err != nil {
			http.NotFound(w, r)
			return
		}
		defer file.Close()
		info, err := file.Stat()
		if err != nil || !info.Mode().IsRegular() {
			http.NotFound(w, r)
			return
		}
		w.Header().Set("Content-Type", "application/octet-stream")
		w.Header().Set("ETag", fmt.Sprintf(`"%x-%x"`, info.Size(), info.ModTime().UnixNano()))
		http.ServeContent(w, r, info.Name(), info.ModTime(), file)
	})
}

// Server is an HTTP server on loopback.
type Server struct {
	// Port is the port that it listens on.
	Port int

	http *http.Server
	done chan struct{}
}

// Serve serves handler on port, or on a free port if that is zero.
func Serve(port int, handler http.Handler) (*Server, error) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port})
	if err != nil {
		return nil, fmt.Errorf("starting the source: %w", err)
	}
	s := &Server{
		Port: listener.Addr().(*net.TCPAddr).Port,
		http: &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute},
		done: make(chan struct{}),
	}
	go func() {
		defer close(s.done)
		_ = s.http.Serve(listener) // Clients see any failure as a refused connection.
	}()
	return s, nil
}

// URL returns the address of the file with this name.
func (s *Server) URL(name string) string {
	return fmt.Sprintf("http://127.0.0.1:%d/%s", s.Port, name)
}

// Close stops the server, and breaks its connections.
func (s *Server) Close() {
	_ = s.http.Close() // A listener that fails to close leaves nothing to do.
	<-s.done
}
