//go:build !linux

package fetch

import "net/http"

// readBlocking has been measured only on Linux.
func readBlocking(*http.Transport) {}
