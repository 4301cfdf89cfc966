//go:build !amd64 || purego

package ledger

func sumInLanes([]byte, []message) bool { return false }
