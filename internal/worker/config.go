package worker

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/statefun-go/statefun/dispatcher/shard"
	"github.com/statefun-go/statefun/internal/storage"
)

const (
	minMemoryBudget = 1 << 20
	minHistorySize  = 1 << 20
	minLease        = 500 * time.Millisecond
)

// Config is everything that a worker is started with. Begin with [DefaultConfig].
type Config struct {
	// Modules are module files, or folders of them.
	Modules []string
	// DataDir holds the local changelog and, without Redis, the store.
	DataDir string
	// Listen is the API's HOST:PORT. The playground's ports bind the same host, and port 0 picks a free one.
	Listen string
	// Insecure allows a Listen address that other machines can reach, though no token is set.
	Insecure bool
	// TLSCert and TLSKey, unless empty, are the PEM files with which every port speaks TLS.
	TLSCert, TLSKey string
	// RedisURL, unless empty, keeps the state in Redis. It may hold a password.
	RedisURL string
	// App keeps applications that share a Redis apart.
	App string
	// Advertise, unless empty, is the HOST:PORT at which other workers reach this one.
	Advertise string
	// Partitions is for a new store. Zero takes the store's count, or the default for a new one.
	Partitions int
	// Lease is how long a silent worker keeps its partitions.
	Lease time.Duration
	// RedisVolatile allows a Redis that loses everything when it restarts.
	RedisVolatile bool
	// Resume runs an application that was stopped at a savepoint.
	Resume bool
	// MaterializeInterval is how often changes go from the changelog into the store.
	MaterializeInterval time.Duration
	// IdempotencyRetention is how long a client's idempotency key is remembered.
	IdempotencyRetention time.Duration
	// MemoryBudget bounds, in bytes, cached state, mailboxes, timers and calls in flight.
	MemoryBudget int64
	// HistorySize is how many bytes of the store the history may take, and as many again the streams.
	HistorySize int64
	// ShutdownTimeout is how long calls in flight may take to finish once the worker is told to stop.
	ShutdownTimeout time.Duration
	// BackupTo, unless empty, is the directory or S3 prefix that gets a savepoint every BackupEvery, and keeps BackupKeep.
	BackupTo    string
	BackupEvery time.Duration
	BackupKeep  int
	// Command, unless empty, is the program that serves the functions. It runs as long as the worker does.
	Command []string

	// Reload, if set, asks for the module and the certificate to be read again at once.
	Reload <-chan os.Signal
	// WatchInterval is how often their files are looked at. A change counts once it has lasted that long.
	WatchInterval time.Duration
	// Version is the program's, for metrics and traces.
	Version string
	// Quiet leaves out the greeting.
	Quiet bool
	// Environment, in the form of [os.Environ], holds the tokens and the settings of tracing, and fills in
	// modules' variables. Command gets it without the worker's secrets.
	Environment []string
	// Stdout gets the greeting. Stdout and Stderr get Command's output, and must be safe for concurrent use.
	Stdout, Stderr io.Writer
	Logger         *slog.Logger
}

// DefaultConfig returns the settings of a worker that is given none.
func DefaultConfig() Config {
	return Config{
		Modules:              []string{"module.yaml"},
		DataDir:              "statefun-data",
		Listen:               "127.0.0.1:8080",
		App:                  "statefun",
		Lease:                5 * time.Second,
		MaterializeInterval:  10 * time.Second,
		IdempotencyRetention: 24 * time.Hour,
		MemoryBudget:         256 << 20,
		HistorySize:          shard.DefaultHistoryBytes,
		ShutdownTimeout:      25 * time.Second,
		BackupEvery:          time.Hour,
		BackupKeep:           24,
		WatchInterval:        500 * time.Millisecond,
		Environment:          os.Environ(),
		Stdout:               os.Stdout,
		Stderr:               os.Stderr,
		Logger:               slog.Default(),
	}
}

// Validate reports the first setting that cannot work, by the name of its flag.
func (c *Config) Validate() error {
	switch {
	case len(c.Modules) == 0:
		return errors.New("--module is empty: name a module file or a folder of them")
	case c.MaterializeInterval < time.Millisecond:
		return fmt.Errorf("--materialize-interval is %v: choose 1ms or more, such as 10s", c.MaterializeInterval)
	case c.IdempotencyRetention < time.Second:
		return fmt.Errorf("--idempotency-retention is %v: choose 1s or more, and longer than clients go on retrying, such as 24h", c.IdempotencyRetention)
	case c.MemoryBudget < minMemoryBudget:
		return fmt.Errorf("--memory-budget is %d bytes: choose 1MiB or more, such as 256MiB", c.MemoryBudget)
	case c.HistorySize < minHistorySize:
		return fmt.Errorf("--history-size is %d bytes: choose 1MiB or more, such as 1GiB. To keep no history, give the endpoints history: {keep: 0}", c.HistorySize)
	case c.Lease < minLease:
		return fmt.Errorf("--lease is %v: choose %v or more, such as 5s", c.Lease, minLease)
	case !isHostPort(c.Listen):
		return fmt.Errorf("--listen is %q: write HOST:PORT, such as 127.0.0.1:8080", c.Listen)
	case c.Advertise != "" && (!isHostPort(c.Advertise) || strings.HasPrefix(c.Advertise, ":") || strings.HasSuffix(c.Advertise, ":0")):
		return fmt.Errorf("--advertise is %q: write the HOST:PORT at which other workers reach this one", c.Advertise)
	case (c.TLSCert == "") != (c.TLSKey == ""):
		return errors.New("--tls-cert and --tls-key go together: give both or neither")
	case c.ShutdownTimeout < 0:
		return fmt.Errorf("--shutdown-timeout is %v: choose zero or more, such as 25s", c.ShutdownTimeout)
	}
	return cmp.Or(c.storage().Validate(), c.validateTokens(), c.validateBackups())
}

func (c *Config) storage() storage.Config {
	return storage.Config{
		DataDir: c.DataDir, RedisURL: c.RedisURL, App: c.App, Partitions: c.Partitions, MemoryBudget: c.MemoryBudget,
		RedisVolatile: c.RedisVolatile, Logger: c.Logger,
	}
}

func isHostPort(address string) bool {
	_, port, err := net.SplitHostPort(address)
	_, portErr := strconv.ParseUint(port, 10, 16)
	return err == nil && portErr == nil
}

func (c *Config) lookupEnv(name string) (string, bool) {
	for _, variable := range c.Environment {
		if value, found := strings.CutPrefix(variable, name+"="); found {
			return value, true
		}
	}
	return "", false
}
