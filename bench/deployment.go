package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/sdk/client"
)

const (
	embedded = "embedded"
	onRedis  = "redis"

	stockProtocol     = "bundles: false"
	defaultPartitions = 16
)

// setup is how a deployment differs from one worker with default settings.
type setup struct {
	backend   string
	workers   int
	endpoint  string // A line for the module's endpoint.
	component string // Another document for the module.
	args      []string
}

// deployment is our own workers, and their Redis if they have one.
type deployment struct {
	*trial
	commands [][]string
	urls     []string
	workers  []*process
	client   *client.Client // Of the first worker.
	redis    string         // Its address.

	distantTimers int64 // Those that are not meant to fire.
}

// deploy returns once the workers are ready, and each has its share of the partitions.
func (t *trial) deploy(ctx context.Context, s setup) (*deployment, error) {
	d, err := t.prepare(ctx, s)
	if err != nil {
		return nil, err
	}
	return d, d.bringUp(ctx)
}

func (d *deployment) bringUp(ctx context.Context) error {
	if err := d.startWorkers(); err != nil {
		return err
	}
	if err := poll(ctx, 10*time.Millisecond, func() error { return d.ready(ctx) }); err != nil {
		return err
	}
	for i, worker := range d.workers {
		go d.scrape(ctx, worker, d.urls[i])
	}
	return nil
}

// prepare does all that comes before starting the workers.
func (t *trial) prepare(ctx context.Context, s setup) (*deployment, error) {
	d := &deployment{trial: t}
	module, err := t.writeModule(historySettings[t.history] + "\n  " + s.endpoint + "\n---\n" + s.component)
	if err != nil {
		return nil, err
	}
	common := []string{t.binary, "run", "--module", module}
	if s.backend == onRedis {
		if d.redis, err = t.startRedis(ctx); err != nil {
			return nil, err
		}
		common = append(common, "--redis", "redis://"+d.redis)
	}
	for i := range cmp.Or(s.workers, 1) {
		address, err := t.freeAddress(ctx)
		if err != nil {
			return nil, err
		}
		own := []string{"--listen", address, "--data-dir", filepath.Join(d.dataDir(), strconv.Itoa(i))}
		d.commands = append(d.commands, slices.Concat(common, own, s.args, t.workerArgs))
		d.urls = append(d.urls, "http://"+address)
	}
	d.client, err = client.New(d.urls[0], client.WithHTTPClient(&http.Client{Transport: t.transport}))
	return d, err
}

// writeModule writes one endpoint for all the functions, and then more.
func (t *trial) writeModule(more string) (string, error) {
	path := filepath.Join(t.dir, "module.yaml")
	endpoint := "kind: io.statefun.endpoints.v2/http\nspec:\n  functions: bench/*\n  urlPathTemplate: " + t.functionsURL + "/\n  "
	return path, os.WriteFile(path, []byte(endpoint+more+"\n"), 0o644)
}

func (t *trial) startRedis(ctx context.Context) (string, error) {
	address, err := t.freeAddress(ctx)
	if err != nil {
		return "", err
	}
	command := []string{"redis-server", "--bind", "127.0.0.1", "--port", portOf(address), "--dir", t.dir}
	if _, err := t.start("redis", nil, append(command, t.redisArgs...)...); err != nil {
		return "", fmt.Errorf("%w: install Redis 7 or later, or leave it out with -backends embedded", err)
	}
	return address, awaitPort(ctx, address)
}

func (d *deployment) dataDir() string { return filepath.Join(d.dir, "data") }

func (d *deployment) startWorkers() error {
	d.workers = nil
	for i, command := range d.commands {
		environment := slices.Clone(d.workerEnv)
		if d.profileDir != "" {
			environment = append(environment, "STATEFUN_PROFILE_DIR="+d.profileDirOf(i))
		}
		worker, err := d.start("worker-"+strconv.Itoa(i+1), environment, command...)
		if err != nil {
			return err
		}
		d.workers = append(d.workers, worker)
	}
	return nil
}

// restart leaves the caches cold: a worker that is asked to stop leaves no changelog, whose replay would fill them.
func (d *deployment) restart(ctx context.Context) error {
	for _, worker := range d.workers {
		worker.stop(time.Minute)
	}
	return d.bringUp(ctx)
}

func (d *deployment) profileDirOf(worker int) string {
	dir := filepath.Join(d.profileDir, strings.NewReplacer(",", "", " ", "-").Replace(d.name))
	if worker > 0 {
		dir += "-" + strconv.Itoa(worker+1)
	}
	return dir
}

func (d *deployment) ready(ctx context.Context) error {
	for _, url := range d.urls {
		if err := exchange(ctx, d.transport, http.MethodGet, url+"/readyz", nil, nil, io.Discard); err != nil {
			return err
		}
	}
	status, err := d.client.Status(ctx)
	if err != nil {
		return err
	}
	var shares []int
	for _, worker := range status.Workers {
		shares = append(shares, len(worker.Partitions))
	}
	if len(shares) != len(d.urls) || slices.Max(shares)-slices.Min(shares) > 1 {
		return fmt.Errorf("%d workers have %v partitions", len(d.urls), shares)
	}
	return nil
}

func (d *deployment) usage() usage { return usageOf(d.workers...) }

// highestPeak is the most memory that any one worker has had, in MiB.
func (d *deployment) highestPeak() (peak float64) {
	for _, worker := range d.workers {
		peak = max(peak, usageOf(worker).peak)
	}
	return peak
}

// redisMemory is in MiB.
func (d *deployment) redisMemory(ctx context.Context) (float64, error) {
	used, err := d.redisInfo(ctx, "used_memory")
	return used / mebibyte, err
}

func (d *deployment) redisInfo(ctx context.Context, name string) (float64, error) {
	server := redis.NewClient(&redis.Options{Addr: d.redis})
	info, err := server.Info(ctx).Result()
	return number(field(info, name)), errors.Join(err, server.Close())
}

// partitionOf holds for the default number of partitions.
func partitionOf(id string) int { return int(xxhash.Sum64String(id) % defaultPartitions) }

func (d *deployment) callURL(key string) string { return d.callURLOf(counterFunction, key) }

// callURLOf spreads the keys over the workers with no regard to their owners, as a load balancer would.
func (d *deployment) callURLOf(function, key string) string {
	return d.urls[int(number(key))%len(d.urls)] + "/v1/call/" + function + "/" + key
}

func (d *deployment) launch(ctx context.Context, t traffic) error {
	return d.client.Send(ctx, addressOf(launcherOf(t.function), "0"), t.order().padded(messageSize))
}

// settle waits until no message or egress record is left, and no timer but the distant ones.
func (d *deployment) settle(ctx context.Context) error {
	var status client.Status
	err := poll(ctx, 50*time.Millisecond, func() (err error) {
		if status, err = d.client.Status(ctx); err == nil && (status.Backlog+status.EgressBacklog > 0 || status.Timers > d.distantTimers) {
			return fmt.Errorf("a backlog of %d, %d egress records and %d timers", status.Backlog, status.EgressBacklog, status.Timers)
		}
		return err
	})
	if err != nil {
		return err
	}
	return errors.Join(expect("dead letters", status.DeadLetters, 0), expect("timers", status.Timers, d.distantTimers))
}

func (d *deployment) outcome(ctx context.Context, t traffic) (tally, error) {
	if err := d.settle(ctx); err != nil {
		return tally{}, err
	}
	state, err := d.numbers(ctx, addressOf(tallyFunction, strconv.Itoa(int(t.kind))))
	return tally{t.kind, state["count"], state["total"]}, err
}

func (d *deployment) counted(ctx context.Context, function string, keys int) (int64, error) {
	if err := d.settle(ctx); err != nil {
		return 0, err
	}
	if keys > manyKeys {
		return countByAudit(ctx, d, function, keys)
	}
	return sumOver(ctx, keys, func(ctx context.Context, key string) (int64, error) {
		state, err := d.numbers(ctx, addressOf(function, key))
		return state["count"], err
	})
}

// numbers reads those of an address's stored values that are longs.
func (d *deployment) numbers(ctx context.Context, address protocol.Address) (map[string]int64, error) {
	state, err := d.client.State(ctx, address)
	numbers := map[string]int64{}
	for name, value := range state {
		if n, err := value.AsLong(); err == nil {
			numbers[name] = n
		}
	}
	return numbers, err
}

func sumOver(ctx context.Context, keys int, read func(ctx context.Context, key string) (int64, error)) (int64, error) {
	var sum atomic.Int64
	readers, ctx := errgroup.WithContext(ctx)
	readers.SetLimit(clients)
	for key := range keys {
		readers.Go(func() error {
			n, err := read(ctx, strconv.Itoa(key))
			sum.Add(n)
			return err
		})
	}
	err := readers.Wait()
	return sum.Load(), err
}

func addressOf(function, id string) protocol.Address {
	namespace, name, _ := strings.Cut(function, "/")
	return protocol.Address{Type: protocol.TypeName{Namespace: namespace, Name: name}, ID: id}
}
