package kafkaserver

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/statefun-go/statefun/internal/testprocess"
)

// Listener is one of a broker's ports. Its name is the security.protocol that it speaks.
type Listener string

// Every broker has Plaintext, whose clients may do anything. The other three come with [Security].
const (
	Plaintext     Listener = "PLAINTEXT"
	SSL           Listener = "SSL"
	SASLPlaintext Listener = "SASL_PLAINTEXT"
	SASLSSL       Listener = "SASL_SSL"

	controller Listener = "CONTROLLER"
)

const (
	startTimeout = 3 * time.Minute
	// clusterID is any 16 bytes in base64.
	clusterID    = "c3RhdGVmdW4tdGVzdGluZw"
	settingsFile = "server.properties"
	loggingFile  = "log4j2.properties"

	// logging lets through warnings, the line that says that the broker is ready, and what the authorizer denies.
	logging = `appender.out.type=Console
appender.out.name=out
appender.out.layout.type=PatternLayout
appender.out.layout.pattern=%d %p %m%n%ex{3}
rootLogger=WARN,out
logger.ready.name=kafka.server.KafkaRaftServer
logger.ready.level=INFO
logger.denied.name=kafka.authorizer.logger
logger.denied.level=INFO
`
	readyLine = "Kafka Server started"
)

// Broker is one Java process. Kill and Start are for one goroutine at a time.
type Broker struct {
	id        int
	dir       string
	java      []string
	addresses map[Listener]string

	process *os.Process
	exited  chan struct{}
}

// format writes the broker's settings, and prepares its data directory.
func (b *Broker) format(ctx context.Context, settings, args []string) error {
	var listeners []string
	for listener, address := range b.addresses {
		listeners = append(listeners, string(listener)+"://"+address)
	}
	own := []string{fmt.Sprint("node.id=", b.id), "log.dirs=data", "listeners=" + strings.Join(listeners, ",")}
	if err := errors.Join(
		os.Mkdir(b.dir, 0o700),
		os.WriteFile(filepath.Join(b.dir, settingsFile), []byte(strings.Join(slices.Concat(own, settings), "\n")), 0o600),
		os.WriteFile(filepath.Join(b.dir, loggingFile), []byte(logging), 0o600),
	); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	tool := b.command(ctx, slices.Concat([]string{"kafka.tools.StorageTool", "format", "--config", settingsFile, "--cluster-id", clusterID}, args)...)
	if output, err := tool.CombinedOutput(); err != nil {
		return fmt.Errorf("format the directory of Kafka broker %d, with the Java that `make setup` installs: %w\n%s", b.id, err, output)
	}
	return nil
}

func (b *Broker) command(ctx context.Context, args ...string) *exec.Cmd {
	// Java unpacks native libraries into its temporary directory, and a broker that is killed would leave them there.
	files := []string{"-Dlog4j2.configurationFile=" + loggingFile, "-Djava.io.tmpdir=" + b.dir}
	command := exec.CommandContext(ctx, b.java[0], slices.Concat(b.java[1:], files, args)...)
	command.Dir, command.SysProcAttr = b.dir, testprocess.EndWithParent(syscall.SIGKILL)
	return command
}

// Start runs a broker that has been killed, with the data and the addresses that it had. It returns once the broker is ready.
func (b *Broker) Start(ctx context.Context) error {
	if b.process != nil {
		return fmt.Errorf("the Kafka broker %d is already running", b.id)
	}
	output, err := os.Create(filepath.Join(b.dir, "output"))
	if err != nil {
		return err
	}
	command := b.command(context.WithoutCancel(ctx), "kafka.Kafka", settingsFile)
	command.Stdout, command.Stderr = output, output
	err = command.Start()
	_ = output.Close() // The process has its own descriptor.
	if err != nil {
		return err
	}
	exited := make(chan struct{})
	b.process, b.exited = command.Process, exited
	go func() {
		_ = command.Wait() // It ends by being killed.
		close(exited)
	}()
	if err := b.awaitReady(ctx); err != nil {
		b.Kill()
		return fmt.Errorf("start Kafka broker %d: %w\n%s", b.id, err, b.lastOutput())
	}
	return nil
}

func (b *Broker) awaitReady(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for !strings.Contains(b.Output(), readyLine) {
		select {
		case <-b.exited:
			return errors.New("it exited")
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(50 * time.Millisecond):
		}
	}
	return nil
}

// Kill ends the broker with SIGKILL, if it is running, and waits until it is gone.
func (b *Broker) Kill() {
	if b.process != nil {
		_ = b.process.Kill() // It may have exited already.
		<-b.exited
		b.process = nil
	}
}

// Output returns what the broker has logged since it last started.
func (b *Broker) Output() string {
	output, _ := os.ReadFile(filepath.Join(b.dir, "output")) // With no file, it has logged nothing.
	return string(output)
}

func (b *Broker) lastOutput() string {
	lines := strings.Split(strings.TrimSpace(b.Output()), "\n")
	return strings.Join(lines[max(len(lines)-30, 0):], "\n")
}
