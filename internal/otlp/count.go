package otlp

import (
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

// CountLogs counts the records of LogsData, which need not be well formed.
func CountLogs(data []byte) int { return count(data, [][]protowire.Number{{1}, {2}, {2}}) }

// CountDataPoints counts those of MetricsData, which need not be well formed. A metric has one of five kinds of data.
func CountDataPoints(data []byte) int {
	return count(data, [][]protowire.Number{{1}, {2}, {2}, {5, 7, 9, 10, 11}, {1}})
}

// count takes the numbers of the fields to enter at each depth.
func count(message []byte, path [][]protowire.Number) (found int) {
	if len(path) == 0 {
		return 1
	}
	for len(message) > 0 {
		number, value, size := nextField(message)
		if slices.Contains(path[0], number) {
			found += count(value, path[1:])
		}
		message = message[size:]
	}
	return found
}
