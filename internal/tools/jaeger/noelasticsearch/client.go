// Package elasticsearch takes the place of Elasticsearch's client in bin/jaeger, which keeps its traces in memory.
// The real client is nearly a third of the source that Jaeger is built from. This has just the names that Jaeger uses.
package elasticsearch

import (
	"errors"
	"net/http"

	"github.com/elastic/go-elasticsearch/v9/esapi"
)

// Config has the settings that Jaeger makes.
type Config struct {
	Addresses                                 []string
	Username, Password                        string
	DiscoverNodesOnStart, CompressRequestBody bool
	Header                                    http.Header
	Transport                                 http.RoundTripper
}

// Client has the part of the API that Jaeger calls.
type Client struct{ Indices *esapi.Indices }

// NewClient always fails.
func NewClient(Config) (*Client, error) {
	return nil, errors.New("this Jaeger was built without the client for Elasticsearch 8 and later")
}
