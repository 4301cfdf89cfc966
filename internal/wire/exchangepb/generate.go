// Package exchangepb is exchange.proto, as Go. Only package wire uses it.
package exchangepb

//go:generate sh -c "cd ../../.. && protoc --plugin=$(go tool -modfile=internal/tools/go.mod -n protoc-gen-go) --go_out=paths=source_relative:. internal/wire/exchangepb/exchange.proto"
