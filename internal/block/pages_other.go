//go:build !linux

package block

func preferHugePages([]byte) {}
