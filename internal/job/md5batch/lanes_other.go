//go:build !amd64 || purego

package md5batch

func sumInLanes([]byte, []message) bool { return false }
