package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"
)

func (o *options) onlyRedis() []string {
	return slices.DeleteFunc(slices.Clone(o.backends), func(backend string) bool { return backend != onRedis })
}

func (b *bench) fullRedis(ctx context.Context) {
	const table = "A loop runs on a Redis with maxmemory 256mb, and an operator then steps in. " +
		"State does fill Redis, which stops all sends, so there the bystander only reads"
	b.overload(ctx, b.onlyRedis(), table, "a loop of messages", mischief{Copies: 2, Padding: strings.Repeat("x", 4<<10)}.measureLoop)
	b.overload(ctx, b.onlyRedis(), table, "a loop that writes state", mischief{Copies: 1, Store: mebibyte}.measureLoop)
}

func (m mischief) measureLoop(ctx context.Context, o *overload) error {
	if err := o.prepare(ctx, o.endpoint(ctx, faultyNamespace, new(faulty).handler())); err != nil {
		return err
	}
	if err := errors.Join(command(ctx, o.d.redis, "CONFIG", "SET", "maxmemory", "256mb").Err(), o.d.bringUp(ctx)); err != nil {
		return err
	}
	get := func(path string) func() error {
		return func() error { return exchange(ctx, o.newcomer, http.MethodGet, o.d.urls[0]+path, nil, nil, io.Discard) }
	}
	if m.Store > 0 {
		o.bystand = func(ctx context.Context) error {
			_, err := o.d.client.State(ctx, addressOf(counterFunction, strconv.Itoa(rand.IntN(manyKeys))))
			return err
		}
	}
	if err := o.watchFor(ctx, func() error { return o.sendEach(ctx, 1, m, 0) }); err != nil {
		return err
	}
	memory, err := o.d.redisMemory(ctx)
	o.note("Redis MiB", memory)
	return errors.Join(err, o.watch(ctx, func() error {
		return errors.Join(o.noteTime("Status", get("/v1/status")), o.pause(ctx), o.noteTime("Savepoint", get("/v1/savepoint")), o.purge(ctx))
	}))
}

// command runs one command on a connection of its own.
func command(ctx context.Context, address string, args ...any) *redis.Cmd {
	server := redis.NewClient(&redis.Options{Addr: address})
	defer func() { _ = server.Close() }() // The command has its answer.
	return server.Do(ctx, args...)
}

func (b *bench) master(ctx context.Context) {
	const table = "One of a Cluster's three masters fails under 100 hopping messages; the bystander calls keys on the other two"
	b.overload(ctx, b.onlyRedis(), table, "frozen", func(ctx context.Context, o *overload) error {
		return o.measureFailure(ctx, func(m *master) { m.signal(syscall.SIGSTOP) }, func(m *master) error { m.signal(syscall.SIGCONT); return nil })
	})
	b.overload(ctx, b.onlyRedis(), table, "killed", func(ctx context.Context, o *overload) error {
		return o.measureFailure(ctx, (*master).kill, func(m *master) (err error) {
			m.process, err = o.start("redis", nil, m.command...)
			return err
		})
	})
}

func (o *overload) measureFailure(ctx context.Context, fail func(*master), mend func(*master) error) error {
	masters, err := o.startCluster(ctx)
	if err != nil {
		return err
	}
	victim := masters[0]
	if o.d, err = o.trial.deploy(ctx, setup{args: []string{"--redis", "redis+cluster://" + masters[1].address + "," + victim.address}}); err != nil {
		return err
	}
	var onVictim [defaultPartitions]bool
	for p := range onVictim {
		// Another master's key draws a MOVED.
		onVictim[p] = command(ctx, victim.address, "EXISTS", fmt.Sprintf("statefun:{statefun:%d}:log", p)).Err() == nil
	}
	if !slices.Contains(onVictim[:], true) {
		return errors.New("the master that is to fail has no partition")
	}
	keyOn := func(victim bool) string {
		for {
			if key := strconv.Itoa(rand.IntN(manyKeys)); onVictim[partitionOf(key)] == victim {
				return key
			}
		}
	}
	o.bystand = func(ctx context.Context) error { return o.callCounter(ctx, keyOn(false)) }
	if err := errors.Join(o.d.launch(ctx, hopping(100, manyKeys)), sleep(ctx, o.warmUp)); err != nil {
		return err
	}
	fail(victim)
	return o.watch(ctx, func() error {
		// This outlasts a lease, whatever -duration is.
		if err := errors.Join(sleep(ctx, o.duration+10*time.Second), mend(victim)); err != nil {
			return err
		}
		return o.noteTime("From its return to a reply", func() error {
			return poll(ctx, 50*time.Millisecond, func() error { return o.callCounter(ctx, keyOn(true)) })
		})
	})
}

// master is a node of a Cluster.
type master struct {
	*process
	address string
	command []string
}

// startCluster starts three masters that go on serving their own slots when one of them fails.
func (t *trial) startCluster(ctx context.Context) ([]*master, error) {
	const count, slots = 3, 16384
	var masters []*master
	for i := range count {
		address, err := t.freeAddress(ctx)
		bus, busErr := t.freeAddress(ctx)
		dir, dirErr := os.MkdirTemp(t.dir, "redis-")
		if err := errors.Join(err, busErr, dirErr); err != nil {
			return nil, err
		}
		m := &master{address: address, command: append([]string{
			"redis-server", "--bind", "127.0.0.1", "--port", portOf(address), "--dir", dir, "--appendonly", "yes",
			"--cluster-enabled", "yes", "--cluster-port", portOf(bus), "--cluster-require-full-coverage", "no",
		}, t.redisArgs...)}
		if m.process, err = t.start("redis", nil, m.command...); err != nil {
			return nil, err
		}
		err = errors.Join(awaitPort(ctx, address), command(ctx, address, "CLUSTER", "SET-CONFIG-EPOCH", i+1).Err(),
			command(ctx, address, "CLUSTER", "ADDSLOTSRANGE", i*slots/count, (i+1)*slots/count-1).Err())
		for _, other := range masters {
			err = errors.Join(err, command(ctx, other.address, "CLUSTER", "MEET", "127.0.0.1", portOf(address), portOf(bus)).Err())
		}
		if err != nil {
			return nil, err
		}
		masters = append(masters, m)
	}
	return masters, poll(ctx, 50*time.Millisecond, func() error {
		for _, m := range masters {
			info, err := command(ctx, m.address, "CLUSTER", "INFO").Text()
			if err != nil || field(info, "cluster_state") != "ok" || number(field(info, "cluster_slots_ok")) != slots {
				return errors.Join(errors.New("the Cluster is not whole"), err)
			}
		}
		return nil
	})
}
