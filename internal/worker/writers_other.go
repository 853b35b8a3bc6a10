//go:build !linux

package worker

// hasWriter cannot tell on this system whether a file is open for writing.
func hasWriter(string) bool { return false }
