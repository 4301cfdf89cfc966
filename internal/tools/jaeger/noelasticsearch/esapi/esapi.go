// Package esapi has the names that Jaeger uses of the package that it replaces.
package esapi

import (
	"fmt"
	"io"
)

// Indices is never made, since no client is.
type Indices struct {
	PutIndexTemplate func(name string, body io.Reader) (*Response, error)
}

// Response is an answer of Elasticsearch.
type Response struct {
	fmt.Stringer
	StatusCode int
}
