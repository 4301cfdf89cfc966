package otlpraw

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"

	"github.com/klauspost/compress/zstd"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"
)

// messageStream is what gRPC's own parser reads a message from.
//
// That parser reads and unpacks a whole message before it tells its size, so every request would have to reserve the
// most that one may have. Read from here, a request reserves what it has sent, and one that stalls can be told from one that is large.
// gRPC does not promise these methods. Without them, readWhole stands in.
type messageStream interface {
	ReadMessageHeader(header []byte) error
	Read(n int) (mem.BufferSlice, error)
	RecvCompress() string
	// WriteStatus ends the stream, and any read of it.
	WriteStatus(*status.Status) error
}

var errFraming = malformed(false, errors.New("a request must be one gRPC message, which is compressed only if grpc-encoding says so"))

func isPlain(compression string) bool { return compression == "" || compression == encoding.Identity }

// readMessage reads the stream's one message into the body.
func (r *request) readMessage(stream messageStream) error {
	// A message begins with a byte that says whether it is compressed, and its length.
	var header [5]byte
	if err := stream.ReadMessageHeader(header[:]); errors.Is(err, io.EOF) {
		return errFraming
	} else if err != nil {
		return incomplete(err)
	}
	length := int64(binary.BigEndian.Uint32(header[1:]))
	if length > int64(r.limit.bytes) {
		return r.limit.exceeded
	}
	sent := &messageReader{request: r, stream: stream, left: int(length)}
	defer sent.pieces.Close()
	var err error
	switch {
	case header[0] == 0:
		err = r.readFrom(sent, length, r.limit)
	case header[0] == 1 && !isPlain(stream.RecvCompress()):
		err = r.unpack(sent, stream.RecvCompress())
	default:
		err = errFraming
	}
	if err != nil {
		return err
	}
	if err := stream.ReadMessageHeader(header[:]); err == nil {
		return errFraming
	} else if !errors.Is(err, io.EOF) {
		return incomplete(err)
	}
	return nil
}

func (r *request) unpack(sent *messageReader, compression string) error {
	// Spans shrink to a sixth or so. Most requests would outgrow the first buffer, so they skip it.
	if sent.left > firstBuffer/8 {
		if err := r.grow(min(nextSize(firstBuffer), r.limit.bytes+1)); err != nil {
			return err
		}
	}
	var unpacked io.Reader
	var err error
	switch compression {
	case "gzip":
		unpacked, err = newGunzipper(sent)
	case "zstd":
		buffered := bufio.NewReader(sent)
		if err := r.reserveForUnpacker(zstdWindow(buffered)); err != nil {
			return err
		}
		unpacked, err = encoding.GetCompressor(compression).Decompress(buffered)
	default:
		// gRPC has checked that there is one of that name.
		unpacked, err = encoding.GetCompressor(compression).Decompress(sent)
	}
	if err != nil {
		return notUnpacked(err.Error())
	}
	if closer, ok := unpacked.(io.Closer); ok {
		defer closer.Close()
	}
	return r.readFrom(unpacked, -1, r.limit)
}

// zstdWindow is what the first frame says that its unpacker needs. If it is damaged, the unpacker says so.
func zstdWindow(r *bufio.Reader) int {
	start, _ := r.Peek(zstd.HeaderMaxSize)
	var header zstd.Header
	_ = header.Decode(start)
	if header.SingleSegment {
		header.WindowSize = header.FrameContentSize
	}
	return int(min(header.WindowSize, zstd.MaxWindowSize))
}

// readWhole leaves the reading to gRPC, and so reserves the memory only afterwards.
func (r *request) readWhole(decode func(any) error) error {
	var message emptypb.Empty
	if err := decode(&message); err != nil {
		return incomplete(err) // gRPC has told the sender why
	}
	data := message.ProtoReflect().GetUnknown()
	return r.readFrom(bytes.NewReader(data), int64(len(data)), r.limit)
}

// messageReader is a message's bytes as they were sent.
type messageReader struct {
	request *request
	stream  messageStream
	// taken and left are the bytes that have been asked of the stream, and those that have not.
	taken, left int
	pieces      mem.Reader
}

func (m *messageReader) Read(into []byte) (int, error) {
	if m.pieces.Remaining() == 0 {
		if m.left == 0 {
			return 0, io.EOF
		}
		// gRPC lets the sender send as much as is asked for. So asking for more and more keeps a long link busy.
		size := min(m.left, max(firstBuffer, m.taken/4))
		pieces, err := m.stream.Read(size)
		if err != nil {
			return 0, m.request.fail(incomplete(err))
		}
		m.pieces.Reset(pieces)
		pieces.Free()
		m.taken += size
		m.left -= size
		m.request.memory.Progress()
	}
	return m.pieces.Read(into)
}
