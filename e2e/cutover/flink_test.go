//go:build rehearsal

package cutover

import (
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/statefun-go/statefun/e2e/harness"
)

// settings are those of flink-conf.yaml.
type settings map[string]string

// jobSpec says how to run Apache StateFun.
type jobSpec struct {
	version string
	// module is the path of a module.yaml, which is alone in its directory.
	module string
	// storage is the directory of checkpoints and savepoints.
	storage string
	// savepoint is the directory to start from, if any.
	savepoint string
	settings  settings
	// embedded adds the functions of Embedded.java.
	embedded  bool
	javaFlags []string
}

// startJob returns a job that has completed a checkpoint, so all its tasks are running.
func startJob(t *testing.T, spec jobSpec) *job {
	t.Helper()
	j := launchJob(t, spec)
	j.awaitCheckpoints(1)
	return j
}

// launchJob returns a job whose tasks may still be starting.
func launchJob(t *testing.T, spec jobSpec) *job {
	t.Helper()
	jars := installJars(t, spec.version)
	classes := compileLauncher(t, jars, spec.embedded)
	args := append([]string{
		"-cp", strings.Join([]string{classes, filepath.Dir(spec.module), jars}, string(os.PathListSeparator)),
		"-Xmx1g", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData", "-Djava.io.tmpdir=" + t.TempDir(),
	}, spec.javaFlags...)
	// These Flinks are older than Java 17, which closes these packages.
	for _, name := range []string{"java.lang", "java.net", "java.nio", "java.time", "java.util", "java.util.concurrent", "java.util.concurrent.atomic", "sun.nio.ch"} {
		args = append(args, "--add-opens=java.base/"+name+"=ALL-UNNAMED")
	}
	args = append(args, "Launcher")
	for name, value := range spec.allSettings() {
		args = append(args, "--"+name, value)
	}

	process := harness.StartProcess(t, javaTool(t, "java"), args...)
	return findJob(t, process, process.AwaitOutput(`The REST API is at (\S+)\n`)[1])
}

func (spec jobSpec) allSettings() settings {
	all := settings{
		"classloader.parent-first-patterns.additional": "org.apache.flink.statefun;org.apache.kafka;com.google.protobuf",

		"state.backend":                    "filesystem", // The heap, by the name that all three versions know.
		"state.checkpoints.dir":            "file://" + filepath.Join(spec.storage, "checkpoints"),
		"state.savepoints.dir":             "file://" + filepath.Join(spec.storage, "savepoints"),
		"execution.checkpointing.interval": "1s",
		// A restart would hide a failure.
		"restart-strategy": "none",

		"rest.address": "127.0.0.1", "rest.bind-address": "127.0.0.1", "rest.bind-port": "0",
		"jobmanager.rpc.address": "127.0.0.1", "jobmanager.bind-host": "127.0.0.1",
		"taskmanager.host": "127.0.0.1", "taskmanager.bind-host": "127.0.0.1",
	}
	if spec.savepoint != "" {
		all["execution.savepoint.path"] = "file://" + spec.savepoint
	}
	maps.Copy(all, spec.settings)
	return all
}

// installJars returns the class path of a version of Apache StateFun, which it fetches the first time.
func installJars(t *testing.T, version string) string {
	t.Helper()
	run(t, filepath.Join(harness.Root(t), "scripts", "install-jars.sh"), "cutover/"+version)
	return filepath.Join(harness.Root(t), ".tools", "cutover", version, "*")
}

func compileLauncher(t *testing.T, jars string, embedded bool) (classes string) {
	t.Helper()
	classes = t.TempDir()
	check(t, os.CopyFS(classes, os.DirFS("java")))
	sources := []string{filepath.Join(classes, "Launcher.java")}
	if embedded {
		services := filepath.Join(classes, "META-INF", "services")
		check(t, os.MkdirAll(services, 0o755))
		check(t, os.WriteFile(filepath.Join(services, "org.apache.flink.statefun.sdk.spi.StatefulFunctionModule"), []byte("Embedded\n"), 0o644))
		sources = append(sources, filepath.Join(classes, "Embedded.java"))
	}
	run(t, javaTool(t, "javac"), append([]string{"-proc:none", "-cp", jars}, sources...)...)
	return classes
}

func javaTool(t *testing.T, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		t.Fatalf("the rehearsal needs a JDK 17: %v", err)
	}
	return path
}

func run(t *testing.T, program string, args ...string) {
	t.Helper()
	if output, err := exec.CommandContext(t.Context(), program, args...).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", program, err, output)
	}
}
