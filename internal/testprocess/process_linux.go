// Package testprocess keeps a test that panics or times out from leaving its servers behind.
package testprocess

import "syscall"

// EndWithParent has a child process sent the signal when its parent dies.
func EndWithParent(signal syscall.Signal) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: signal}
}
