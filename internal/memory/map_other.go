//go:build !unix

package memory

import "errors"

func mapPages(_, _ int) ([]byte, error) { return nil, errors.ErrUnsupported }

func unmapPages([]byte) {}

func discardPages([]byte) {}
