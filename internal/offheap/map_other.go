//go:build !unix

package offheap

import "errors"

func mapPages(_, _ int) ([]byte, error) { return nil, errors.ErrUnsupported }

func unmapPages([]byte) {}
