package otlp

import (
	"maps"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

// AppendMetadata appends a length, and then pairs of key and value, each after its own.
func AppendMetadata(out []byte, metadata map[string][]string) []byte {
	var pairs []byte
	for _, key := range slices.Sorted(maps.Keys(metadata)) {
		for _, value := range metadata[key] {
			pairs = protowire.AppendString(protowire.AppendString(pairs, key), value)
		}
	}
	return protowire.AppendBytes(out, pairs)
}

// ConsumeMetadata undoes AppendMetadata, and returns what follows.
func ConsumeMetadata(data []byte) (metadata map[string][]string, rest []byte, ok bool) {
	pairs, size := protowire.ConsumeBytes(data)
	if size < 0 {
		return nil, nil, false
	}
	metadata = map[string][]string{}
	for len(pairs) > 0 {
		var pair [2]string
		for i := range pair {
			var n int
			pair[i], n = protowire.ConsumeString(pairs)
			if n < 0 {
				return nil, nil, false
			}
			pairs = pairs[n:]
		}
		metadata[pair[0]] = append(metadata[pair[0]], pair[1])
	}
	return metadata, data[size:], true
}
