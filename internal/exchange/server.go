package exchange

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"go.uber.org/zap"
)

// Server is a NATS server inside this process.
type Server struct {
	nats *server.Server
	dir  string
}

// StartServer starts NATS with JetStream, and returns once it listens. The
// caller's options say where, and for whom.
func StartServer(o *server.Options, logger *zap.Logger) (*Server, error) {
	dir, err := os.MkdirTemp("", "tailbatch-nats-")
	if err != nil {
		return nil, err
	}
	o.JetStream = true
	o.StoreDir = dir
	o.NoSigs = true
	ns, err := server.NewServer(o)
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	s := &Server{nats: ns, dir: dir}
	log := &serverLog{SugaredLogger: logger.Named("nats").Sugar(), fatal: make(chan error, 1)}
	ns.SetLogger(log, false, false)
	ns.Start()
	select {
	case err = <-log.fatal:
	default:
		if !ns.ReadyForConnections(10 * time.Second) {
			err = errors.New("it did not become ready")
		}
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("start NATS: %w", err), s.Close())
	}
	return s, nil
}

// InProcess is the option that connects a client to s with no socket.
func (s *Server) InProcess() nats.Option { return nats.InProcessServer(s.nats) }

// Close stops the server and removes its store.
func (s *Server) Close() error {
	s.nats.Shutdown()
	s.nats.WaitForShutdown()
	return os.RemoveAll(s.dir)
}

// serverLog sends NATS's log to zap. NATS reports a port in use only through
// Fatalf, which must not end the process.
type serverLog struct {
	*zap.SugaredLogger
	fatal chan error
}

func (l *serverLog) Noticef(format string, v ...any) { l.Debugf(format, v...) }
func (l *serverLog) Tracef(format string, v ...any)  { l.Debugf(format, v...) }

func (l *serverLog) Fatalf(format string, v ...any) {
	select {
	case l.fatal <- fmt.Errorf(format, v...):
	default:
	}
}
