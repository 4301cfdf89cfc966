package testbed

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"time"
)

// FileServer serves the files in dir, with Content-Length, HEAD, Range, ETag and Last-Modified.
// Bodies go out by sendfile, unless a wrapper hides the ResponseWriter's ReadFrom method.
func FileServer(dir string) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /", func(w http.ResponseWriter, r *http.Request) {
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
	return mux
}

// Server is an HTTP server on loopback.
type Server struct {
	// Port is the port that it listens on.
	Port int

	http     *http.Server
	listener net.Listener
}

// Serve serves handler on port, or on a free port if that is zero.
func Serve(port int, handler http.Handler) (*Server, error) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port})
	if err != nil {
		return nil, err
	}
	s := &Server{
		Port:     listener.Addr().(*net.TCPAddr).Port,
		http:     &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute},
		listener: listener,
	}
	go func() { _ = s.http.Serve(listener) }() // Clients see any failure as a refused connection.
	return s, nil
}

// URL returns the address of the file with this name.
func (s *Server) URL(name string) string {
	return fmt.Sprintf("http://127.0.0.1:%d/%s", s.Port, name)
}

// Close stops the server, and breaks its connections.
func (s *Server) Close() {
	s.listener.Close() // The server may not have taken it over yet.
	s.http.Close()
}

// Call sends a request, and returns the body of the answer. Any status but 200 is an error.
func Call(ctx context.Context, method, url, body string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Close = true // An open connection would delay the server's shutdown, or be dead after its restart.
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s answered %s: %s", url, response.Status, answer)
	}
	return answer, err
}
