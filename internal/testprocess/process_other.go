//go:build !linux

// Package testprocess keeps a test that panics or times out from leaving its servers behind.
package testprocess

import "syscall"

// EndWithParent does nothing here: only Linux can tie a process to its parent.
func EndWithParent(syscall.Signal) *syscall.SysProcAttr { return nil }
