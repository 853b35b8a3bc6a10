//go:build !linux

// Package testprocess keeps a test that panics or times out from leaving its servers behind.
package testprocess

import "syscall"

// EndWithParent sets nothing here: only Linux can tie a process to its parent. Callers may add attributes of their own.
func EndWithParent(syscall.Signal) *syscall.SysProcAttr { return &syscall.SysProcAttr{} }
