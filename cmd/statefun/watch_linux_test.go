package main

import (
	"io"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/statefun-go/statefun/internal/worker/workertest"
)

func TestWatchKeepsTheDraftOnATerminalsLastLine(t *testing.T) {
	t.Parallel()
	app, chat := workertest.Prepare(t).WithChat(t)
	sh := shellFor(t, app.Start(t))
	person, terminal := openTerminal(t)
	if err := unix.IoctlSetWinsize(int(terminal.Fd()), unix.TIOCSWINSZ, &unix.Winsize{Row: 24, Col: 20}); err != nil {
		t.Fatal(err)
	}
	var shown workertest.Output
	go func() { _, _ = io.Copy(&shown, person) }() // A closed terminal ends in an error.
	sh.background("watch chat/room/a", terminal, terminal)

	sh.piping("a long start\n茶茶\x1b[2J\r!").run("send chat/room/a", 0)
	const draft = clearLine + "\x1b[2mtart 茶茶\\x1b[2J\\r!\x1b[m"
	awaitText(t, &shown, draft)
	chat.Fail()
	awaitText(t, &shown, "is void\r\n"+draft)
	chat.Succeed()
	awaitText(t, &shown, draft+clearLine+"a long start\r\n茶茶\\x1b[2J\\r!\r\n")
	if !strings.Contains(shown.String(), draft+clearLine+"retry") || strings.Contains(shown.String(), "\x1b[2J") {
		t.Errorf("the terminal got %q", &shown)
	}
}
