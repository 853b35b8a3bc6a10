package main

import (
	"cmp"
	"context"
	"errors"
	"math"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/statefun-go/statefun/internal/telemetry"
	"github.com/statefun-go/statefun/internal/worker"
)

func runCommand(p process) *cobra.Command {
	config := worker.DefaultConfig()
	config.Environment, config.Stdout, config.Stderr = p.environment, p.stdout, p.stderr
	config.Version = readVersion().Version
	var logFormat, logLevel string
	command := &cobra.Command{
		Use:   "run [flags] [-- COMMAND...]",
		Short: "Run a worker",
		Long: `Run a worker until SIGTERM or Ctrl-C.

With a COMMAND, also start that program, which serves the functions, and stop it and its children on exit.

SIGHUP, or a change to its files, reloads the module. A broken edit is refused, and the old module stays.

STATEFUN_API_TOKEN, STATEFUN_METRICS_TOKEN, STATEFUN_READ_TOKEN and STATEFUN_ADMIN_TOKEN set bearer tokens.
Once one is set, requests need one. OTEL_EXPORTER_OTLP_ENDPOINT turns traces on.`,
		Example: `  statefun run --module module.yaml.example -- go run ./examples/greeter
  statefun run --module modules/ --redis redis://127.0.0.1:6379 --app shop`,
		Args: func(command *cobra.Command, args []string) error {
			if len(args) > 0 && command.ArgsLenAtDash() != 0 {
				return errors.New("run takes no argument before --: name a module with --module, and put the functions' command after --")
			}
			return nil
		},
		RunE: func(command *cobra.Command, args []string) (err error) {
			config.Command = args
			if err := cmp.Or(refuseZeroPartitions(command.Flags(), config.Partitions), refuseBackupsToNowhere(command.Flags(), config.BackupTo), config.Validate()); err != nil {
				return usageError{err}
			}
			if config.Logger, err = telemetry.NewLogger(p.stderr, logFormat, logLevel); err != nil {
				return usageError{err}
			}
			// Whatever reads JSON has no use for the greeting, and would miss a plain last line.
			config.Quiet = logFormat == telemetry.JSONLog
			tuneCollector(command.Context(), p.environment, config.MemoryBudget)
			if err = runWithSignals(command.Context(), config); err != nil && config.Quiet {
				config.Logger.Error("the worker cannot run", "error", err)
			}
			return err
		},
	}
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringArrayVar(&config.Modules, "module", config.Modules, "`PATH` of a module file or a folder of them; repeatable")
	flags.StringVar(&config.DataDir, "data-dir", config.DataDir, "`DIR` for the local changelog and the embedded store")
	flags.StringVar(&config.Listen, "listen", config.Listen, "`HOST:PORT` of the HTTP API")
	flags.BoolVar(&config.Insecure, "insecure", config.Insecure, "allow a --listen address that other machines can reach, with no token")
	flags.StringVar(&config.TLSCert, "tls-cert", "", "serve TLS with the certificate chain in this PEM `FILE`")
	flags.StringVar(&config.TLSKey, "tls-key", "", "PEM `FILE` with the certificate's key")
	flags.StringVar(&config.RedisURL, "redis", config.RedisURL, "keep state in the Redis at this `URL`")
	flags.BoolVar(&config.RedisVolatile, "redis-volatile", false, "allow a Redis that saves nothing and has no replica")
	flags.StringVar(&config.App, "app", config.App, "`NAME` that keeps applications in one Redis apart")
	flags.IntVar(&config.Partitions, "partitions", config.Partitions, "give a new store `N` partitions (default 16)")
	flags.StringVar(&config.Advertise, "advertise", config.Advertise, "`HOST:PORT` at which other workers reach this one (default from --listen)")
	flags.DurationVar(&config.Lease, "lease", config.Lease, "how long a silent worker keeps its partitions")
	flags.DurationVar(&config.MaterializeInterval, "materialize-interval", config.MaterializeInterval, "how often changes go into the store")
	flags.DurationVar(&config.IdempotencyRetention, "idempotency-retention", config.IdempotencyRetention, "how long an idempotency key is remembered")
	flags.Var((*byteSize)(&config.MemoryBudget), "memory-budget", "for cached state, mailboxes, timers and calls in flight")
	flags.Var((*byteSize)(&config.HistorySize), "history-size", "of the store for history, and as much again for streams")
	flags.DurationVar(&config.ShutdownTimeout, "shutdown-timeout", config.ShutdownTimeout, "how long calls may finish after SIGTERM")
	flags.StringVar(&config.BackupTo, "backup-to", "", "take savepoints on a schedule, into this `PLACE`: a directory or s3://BUCKET/PREFIX")
	flags.DurationVar(&config.BackupEvery, "backup-every", config.BackupEvery, "how often a backup is taken")
	flags.IntVar(&config.BackupKeep, "backup-keep", config.BackupKeep, "keep the newest `N` backups")
	flags.BoolVar(&config.Resume, "resume", false, "run an application that was stopped at a savepoint")
	flags.StringVar(&logFormat, "log-format", telemetry.TextLog, "`FORMAT` of the log: text or json")
	flags.StringVar(&logLevel, "log-level", "info", "least `LEVEL` that is logged: debug, info, warn or error")
	flags.VisitAll(withVariable)
	return command
}

func runWithSignals(ctx context.Context, config worker.Config) error {
	ctx, restoreSignals := signal.NotifyContext(ctx, syscall.SIGTERM, os.Interrupt)
	defer restoreSignals()
	// A second signal then ends the process at once.
	context.AfterFunc(ctx, restoreSignals)
	hangUps := make(chan os.Signal, 1)
	signal.Notify(hangUps, syscall.SIGHUP)
	defer signal.Stop(hangUps)
	config.Reload = hangUps
	return worker.Run(ctx, config)
}

// byteSize is a flag such as 256MiB.
type byteSize int64

func (b *byteSize) Set(text string) error {
	size, err := humanize.ParseBytes(text)
	// humanize drops commas, and would read 1,5GiB as 15 GiB.
	if err != nil || size > math.MaxInt64 || strings.Contains(text, ",") {
		return errors.New("write a size such as 256MiB or 1.5GiB")
	}
	*b = byteSize(size)
	return nil
}

func (b *byteSize) String() string { return strings.ReplaceAll(humanize.IBytes(uint64(*b)), " ", "") }

func (b *byteSize) Type() string { return "size" }
