//go:build !amd64 && !arm64

package cpu

func tunedISAs() []isa { return nil }
