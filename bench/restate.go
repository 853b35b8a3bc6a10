package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"time"

	restate "github.com/restatedev/sdk-go"
	"github.com/restatedev/sdk-go/server"
)

const (
	restateName    = "restate"
	restateVersion = "1.7.12"
	restateDir     = toolsDir + "/restate-" + restateVersion

	// Its default ports are free, since the namespace is the benchmark's own.
	restateIngress = "http://127.0.0.1:8080"
	restateAdmin   = "http://127.0.0.1:9070"

	// Unix sockets are off because their paths would be too long under a deep directory.
	restateConfig = "bind-ip = \"127.0.0.1\"\ndisable-telemetry = true\nlisten-mode = \"tcp\"\nlog-disable-ansi-codes = true\n"
)

func restateBinary() string {
	arch := strings.Replace(runtime.GOARCH, "amd64", "x64", 1)
	return restateDir + "/node_modules/@restatedev/restate-server-linux-" + arch + "/bin/restate-server"
}

// installRestate runs none of the packages' scripts, one of which reports the installation.
func installRestate(ctx context.Context) error {
	if _, err := os.Stat(restateBinary()); err == nil {
		return nil
	}
	output, err := exec.CommandContext(ctx, "npm", "install", "--ignore-scripts", "--no-audit", "--no-fund",
		"--prefix", restateDir, "@restatedev/restate-server@"+restateVersion).CombinedOutput()
	if err != nil {
		return fmt.Errorf("install Restate with npm: %w\n%s", err, output)
	}
	return nil
}

// restateServer is Restate with its default, syncing settings, and the functions as virtual objects on its Go SDK.
type restateServer struct {
	*trial
	process *process
}

func (t *trial) startRestate(ctx context.Context) (*restateServer, error) {
	interfaces, err := net.Interfaces()
	if err == nil {
		err = checkIsolation(interfaces, readText("/etc/resolv.conf"))
	}
	if err != nil {
		return nil, fmt.Errorf("will not start Restate where it might reach the internet: %w", err)
	}
	objectsURL, err := t.serveObjects(ctx)
	if err != nil {
		return nil, err
	}
	config := filepath.Join(t.dir, "restate.toml")
	if err := os.WriteFile(config, []byte(restateConfig), 0o600); err != nil {
		return nil, err
	}
	r := &restateServer{trial: t}
	if r.process, err = t.start(restateName, nil, restateBinary(), "--config-file", config, "--base-dir", filepath.Join(t.dir, "data")); err != nil {
		return nil, err
	}
	return r, poll(ctx, 100*time.Millisecond, func() error {
		header := http.Header{"Content-Type": {"application/json"}}
		if err := exchange(ctx, t.transport, http.MethodPost, restateAdmin+"/deployments", header, fmt.Appendf(nil, `{"uri": %q}`, objectsURL), io.Discard); err != nil {
			return err
		}
		_, err := r.read(ctx, counterFunction, "0", "count")
		return err
	})
}

// serveObjects serves until the trial's context ends.
func (t *trial) serveObjects(ctx context.Context) (string, error) {
	f, endpoint := t.functions, server.NewRestate().WithLogger(slog.DiscardHandler, true)
	for function, handle := range map[string]func(restate.ObjectContext, []byte) ([]byte, error){
		counterFunction: f.restateCounter, stepperFunction: f.restateStepper, awaiterFunction: f.restateAwaiter, answererFunction: f.restateAnswerer,
	} {
		endpoint.Bind(restate.NewObject(path.Base(function)).
			Handler("handle", restate.NewObjectHandler(handle, restate.WithBinary)).
			Handler("end", restate.NewObjectHandler(restateTally, restate.WithBinary)).
			Handler("read", restate.NewObjectSharedHandler(func(ctx restate.ObjectSharedContext, name string) (int64, error) {
				return restate.Get[int64](ctx, name)
			})))
	}
	handler, err := endpoint.Handler()
	if err != nil {
		return "", err
	}
	objects := &http.Server{Handler: handler, Protocols: new(http.Protocols)}
	objects.Protocols.SetUnencryptedHTTP2(true)
	context.AfterFunc(ctx, func() { _ = objects.Close() }) // Nothing depends on how it closes.
	return serve(ctx, objects)
}

const restateTallyKey = "tally"

func (f *functions) restateCounter(ctx restate.ObjectContext, data []byte) ([]byte, error) {
	m, err := parseMessage(data)
	if err != nil {
		return nil, err
	}
	f.invocations.Add(1)
	if err := restateAdd(ctx, "count", 1); err != nil {
		return nil, err
	}
	m.total++
	switch {
	case m.kind == call:
		return m.bytes(), nil
	case f.stopped.Load():
		restate.ObjectSend(ctx, "counter", restateTallyKey, "end", restate.WithBinary).Send(m.bytes())
	default:
		// Journaling the choice would cost Restate a round trip, and only a replay after a failure needs it.
		next := strconv.Itoa(int(rand.Uint32N(m.keys)))
		restate.ObjectSend(ctx, "counter", next, "handle", restate.WithBinary).Send(f.timeHop(m).bytes())
	}
	return nil, nil
}

// restateStepper and the two below do what our functions of those names do. An invocation keeps its stream to Restate
// from one step or call to the next, so nothing is replayed.
func (f *functions) restateStepper(ctx restate.ObjectContext, data []byte) ([]byte, error) {
	q := f.sequence.Load()
	for range q.length {
		result, err := restate.Run(ctx, func(restate.RunContext) (string, error) { return f.stepResult(), nil })
		if err := errors.Join(err, q.checkSize(len(result))); err != nil {
			return nil, err
		}
	}
	return data, restateAdd(ctx, "count", int64(q.length))
}

func (f *functions) restateAwaiter(ctx restate.ObjectContext, data []byte) ([]byte, error) {
	q := f.sequence.Load()
	for i := range q.length {
		callee := restate.Object[[]byte](ctx, path.Base(answererFunction), calleeOf(restate.Key(ctx), i), "handle", restate.WithBinary)
		answer, err := callee.Request(data)
		if err := errors.Join(err, q.checkSize(len(answer))); err != nil {
			return nil, err
		}
	}
	return data, nil
}

func (f *functions) restateAnswerer(ctx restate.ObjectContext, _ []byte) ([]byte, error) {
	return noise(f.sequence.Load().size), restateAdd(ctx, "count", 1)
}

func restateTally(ctx restate.ObjectContext, data []byte) ([]byte, error) {
	m, err := parseMessage(data)
	if err != nil {
		return nil, err
	}
	if err := restateAdd(ctx, "total", int64(m.total)); err != nil {
		return nil, err
	}
	return nil, restateAdd(ctx, "count", 1)
}

func restateAdd(ctx restate.ObjectContext, name string, n int64) error {
	value, err := restate.Get[int64](ctx, name)
	if err != nil {
		return err
	}
	restate.Set(ctx, name, value+n)
	return nil
}

func (r *restateServer) usage() usage { return usageOf(r.process) }

func (r *restateServer) callURL(key string) string { return r.callURLOf(counterFunction, key) }

func (*restateServer) callURLOf(function, key string) string {
	return restateURL(function, key, "handle")
}

func restateURL(function, key, handler string) string {
	return restateIngress + "/" + path.Base(function) + "/" + key + "/" + handler
}

func (r *restateServer) launch(ctx context.Context, t traffic) error {
	first := message{kind: t.kind, keys: uint32(t.keys)}.bytes()
	for i := range t.messages {
		if err := exchange(ctx, r.transport, http.MethodPost, r.callURL(strconv.Itoa(i%t.keys))+"/send", messageHeader, first, io.Discard); err != nil {
			return err
		}
	}
	return nil
}

func (r *restateServer) outcome(ctx context.Context, t traffic) (outcome tally, err error) {
	err = poll(ctx, 50*time.Millisecond, func() (err error) {
		if outcome.Messages, err = r.read(ctx, counterFunction, restateTallyKey, "count"); err == nil && outcome.Messages < int64(t.messages) {
			return fmt.Errorf("%d of %d messages have ended", outcome.Messages, t.messages)
		}
		return err
	})
	if err == nil {
		outcome.Total, err = r.read(ctx, counterFunction, restateTallyKey, "total")
	}
	return outcome, err
}

func (r *restateServer) counted(ctx context.Context, function string, keys int) (int64, error) {
	return sumOver(ctx, keys, func(ctx context.Context, key string) (int64, error) { return r.read(ctx, function, key, "count") })
}

func (r *restateServer) read(ctx context.Context, function, key, name string) (int64, error) {
	var answer bytes.Buffer
	header := http.Header{"Content-Type": {"application/json"}}
	if err := exchange(ctx, r.transport, http.MethodPost, restateURL(function, key, "read"), header, []byte(strconv.Quote(name)), &answer); err != nil {
		return 0, err
	}
	return strconv.ParseInt(answer.String(), 10, 64)
}
