//go:generate ./generate

// Package storage is generated from trace_storage.proto of jaeger-idl, which is the Jaeger Authors', under the Apache License 2.0.
package storage
