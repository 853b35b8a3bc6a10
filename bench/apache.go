package main

import (
	"bytes"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"
)

const (
	apacheName = "apache"
	apacheJars = toolsDir + "/apache-statefun/*"
	// apacheClasses is under the scratch directory.
	apacheClasses = "apache"

	// Java has compiled the job once it spends less than this share of such a period on compiling.
	compilingShare  = 0.05
	compilingPeriod = 5 * time.Second
)

//go:embed apache/Job.java
var apacheJob []byte

// installApache fetches the jars that tools/apache-statefun/pom.xml names, unless they are there.
func installApache(ctx context.Context) error {
	if output, err := exec.CommandContext(ctx, "scripts/install-jars.sh", "apache-statefun").CombinedOutput(); err != nil {
		return fmt.Errorf("fetch Apache StateFun with Maven: %w\n%s", err, output)
	}
	return nil
}

// compileApacheJob makes a class path entry in which Apache StateFun finds the job's ingress and egress.
func compileApacheJob(ctx context.Context, dir string) error {
	source, services := filepath.Join(dir, "Job.java"), filepath.Join(dir, "META-INF", "services")
	if err := errors.Join(
		os.MkdirAll(services, 0o755),
		os.WriteFile(filepath.Join(services, "org.apache.flink.statefun.sdk.spi.StatefulFunctionModule"), []byte("Job\n"), 0o644),
		os.WriteFile(source, apacheJob, 0o644),
	); err != nil {
		return err
	}
	if output, err := exec.CommandContext(ctx, "javac", "-proc:none", "-cp", apacheJars, source).CombinedOutput(); err != nil {
		return fmt.Errorf("compile the job for Apache StateFun, which takes a JDK 17: %w\n%s", err, output)
	}
	return nil
}

// apache is Apache StateFun and its Flink, in one Java process.
type apache struct {
	*trial
	process *process
	url     string
}

func (t *trial) startApache(ctx context.Context, classes string) (*apache, error) {
	address, err := t.freeAddress(ctx)
	if err != nil {
		return nil, err
	}
	module, err := t.writeModule("transport: {type: io.statefun.transports.v1/async}")
	if err != nil {
		return nil, err
	}
	a := &apache{trial: t, url: "http://" + address}
	if a.process, err = t.start(apacheName, nil, apacheCommand(classes, t.dir, module, portOf(address))...); err != nil {
		return nil, err
	}
	// An answer from a function shows that the whole job is up, and not only its port.
	_, err = a.outcome(ctx, traffic{kind: report})
	return a, err
}

func apacheCommand(classes, dir, module, port string) []string {
	return []string{
		"java", "-cp", classes + ":" + apacheJars, "-XX:-UsePerfData", "-Djava.io.tmpdir=" + dir, "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
		// This Flink is older than Java 17, which closes these. Netty needs the last two for its direct buffers.
		"--add-opens=java.base/java.lang=ALL-UNNAMED", "--add-opens=java.base/java.util=ALL-UNNAMED",
		"--add-opens=java.base/java.nio=ALL-UNNAMED", "--add-opens=java.base/sun.nio.ch=ALL-UNNAMED",
		"Job", "--bench.port", port, "--statefun.remote.module-name", "file://" + module,

		"--state.backend", "hashmap",
		"--state.checkpoints.dir", "file://" + filepath.Join(dir, "checkpoints"),
		"--execution.checkpointing.interval", "1s",
		// A restart would hide a failure, and count in the figures.
		"--restart-strategy", "none",

		"--rest.address", "127.0.0.1", "--rest.bind-address", "127.0.0.1", "--rest.bind-port", "0",
		"--jobmanager.rpc.address", "127.0.0.1", "--jobmanager.bind-host", "127.0.0.1",
		"--taskmanager.host", "127.0.0.1", "--taskmanager.bind-host", "127.0.0.1",
	}
}

func (a *apache) usage() usage { return usageOf(a.process) }

// awaitCompiled waits, under load, until Java has compiled what the load runs. How long that takes depends on the machine.
func (a *apache) awaitCompiled(ctx context.Context) error {
	var before float64
	return poll(ctx, compilingPeriod, func() error {
		var total bytes.Buffer
		if err := exchange(ctx, a.transport, http.MethodGet, a.url+"/compiling", nil, nil, &total); err != nil {
			return err
		}
		spent := number(total.String()) - before
		before += spent
		if spent > compilingShare*milliseconds(compilingPeriod) {
			return fmt.Errorf("the Java compiler, which has worked for %.0f ms of the last %v", spent, compilingPeriod)
		}
		return nil
	})
}

// send copies the egress's last record to w.
func (a *apache) send(ctx context.Context, function, id string, m message, w io.Writer) error {
	return exchange(ctx, a.transport, http.MethodPut, a.url+"/"+function+"/"+id, messageHeader, m.bytes(), w)
}

func (a *apache) launch(ctx context.Context, t traffic) error {
	return a.send(ctx, launcherOf(t.function), "0", t.order(), io.Discard)
}

// outcome asks the tally to publish itself, again and again, since Apache's state cannot be read from outside.
func (a *apache) outcome(ctx context.Context, t traffic) (latest tally, err error) {
	err = poll(ctx, 100*time.Millisecond, func() error {
		var record bytes.Buffer
		if err := a.send(ctx, tallyFunction, strconv.Itoa(int(t.kind)), message{kind: report}, &record); err != nil {
			return err
		}
		if err := json.Unmarshal(record.Bytes(), &latest); err != nil {
			return fmt.Errorf("the egress, which gave %.100q: %w", record.Bytes(), err)
		}
		if latest.Kind != t.kind || latest.Messages < int64(t.messages) {
			return fmt.Errorf("the egress, by which %d of %d messages have ended", latest.Messages, t.messages)
		}
		return nil
	})
	return latest, err
}

func (a *apache) counted(ctx context.Context, function string, keys int) (int64, error) {
	return countByAudit(ctx, a, function, keys)
}
