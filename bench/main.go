// Command bench measures the worker, and other runtimes beside it. Run it with make bench.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"syscall"
	"time"
)

// toolsDir is relative to the repository, which is the working directory.
const toolsDir = ".tools"

func main() {
	if err := execute(os.Args[1:]); err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func execute(args []string) (err error) {
	if len(args) == 4 && args[0] == storingCommand {
		return serveStoring(args[1], args[2], args[3])
	}
	if len(args) == 3 && args[0] == proxyCommand {
		return http.ListenAndServe(args[1], proxy(args[2]))
	}
	o, err := parseOptions(args, os.Stdout)
	if err != nil {
		return err
	}
	if runtime.GOOS != "linux" {
		return errors.New("CPU time and memory are read from /proc: run the benchmark on Linux")
	}
	ctx, restoreSignals := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer restoreSignals()

	b := &bench{options: o, log: os.Stderr, results: results{Time: time.Now(), Arguments: args}}
	if err := b.makeScratch(); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(b.scratch)) }()
	inherited := os.Getenv(isolatedVariable)
	b.profiling = b.binary
	b.binary = cmp.Or(inherited, b.binary)
	if err := b.build(ctx); err != nil {
		return err
	}
	if b.apache {
		if err := installApache(ctx); err != nil {
			return err
		}
	}
	if b.restate && inherited == "" {
		return b.rerunIsolated(ctx, args)
	}
	if b.apache {
		if err := compileApacheJob(ctx, filepath.Join(b.scratch, apacheClasses)); err != nil {
			return err
		}
	}
	err = b.measure(ctx)
	b.results.print(os.Stdout)
	return errors.Join(err, b.save())
}

// bench is one run of the command.
type bench struct {
	*options
	scratch string
	// profiling is a worker that can profile itself, once one is needed.
	profiling string
	log       io.Writer
	results   results
	round     int // How many times the present measurement has run before.
}

// makeScratch avoids the system's temporary directory, which is often in memory, where a sync costs nothing.
func (b *bench) makeScratch() error {
	parent, err := filepath.Abs(cmp.Or(b.dir, toolsDir))
	if err != nil {
		return err
	}
	if err := os.MkdirAll(parent, 0o755); err != nil {
		return err
	}
	b.results.Machine = describeMachine(fileSystemOf(parent, readText("/proc/mounts")))
	b.scratch, err = os.MkdirTemp(parent, "bench-")
	return err
}

func (b *bench) build(ctx context.Context) error {
	if b.binary != "" {
		return nil
	}
	b.binary = filepath.Join(b.scratch, "statefun")
	if b.profileDir == "" {
		return b.compile(ctx, b.binary, "")
	}
	b.profiling = b.binary
	return b.compile(ctx, b.binary, "profile")
}

// compile builds the worker with a release's tag, which decides its size and idle memory, and any others.
func (b *bench) compile(ctx context.Context, path, tags string) error {
	b.progress("building the worker")
	if output, err := exec.CommandContext(ctx, "go", "build", "-tags=grpcnotrace,"+tags, "-o", path, "./cmd/statefun").CombinedOutput(); err != nil {
		return fmt.Errorf("build the worker, from the root of the repository: %w\n%s", err, output)
	}
	return nil
}

func (b *bench) measure(ctx context.Context) error {
	rounds := map[string]int{}
	for _, m := range b.plan() {
		b.round = rounds[m.name]
		rounds[m.name]++
		m.run(b, ctx)
		if ctx.Err() != nil {
			return errors.New("interrupted")
		}
	}
	if failures := len(b.results.Failures); failures > 0 {
		return fmt.Errorf("%d of the measurements failed, as printed above", failures)
	}
	if b.only != "" && len(b.results.Figures)+len(b.results.Runs) == 0 {
		return fmt.Errorf("no case that -run and -backends select has %q in its name", b.only)
	}
	return nil
}

// attempt is try, for a measurement whose failure leaves the others worth taking.
func (b *bench) attempt(ctx context.Context, name string, measure func(context.Context, *trial) error) {
	if ctx.Err() != nil {
		return
	}
	if err := b.try(ctx, name, measure); err != nil {
		b.recordFailure(ctx, err)
	}
}

func (b *bench) recordFailure(ctx context.Context, err error) {
	if ctx.Err() == nil {
		b.results.Failures = append(b.results.Failures, err.Error())
		b.progress("FAILED %v", err)
	}
}

func (b *bench) progress(format string, args ...any) { fmt.Fprintf(b.log, format+"\n", args...) }

func (b *bench) save() error {
	if b.jsonPath == "" {
		return nil
	}
	text, err := json.MarshalIndent(b.results, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(b.jsonPath, append(text, '\n'), 0o644)
}
