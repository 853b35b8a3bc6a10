package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/google/uuid"
	"github.com/redis/go-redis/v9"

	"github.com/statefun-go/statefun/sdk/client"
)

// quickMaterialization changes when rows reach Redis, and not their size.
const quickMaterialization = 250 * time.Millisecond

func (b *bench) keyed(ctx context.Context) {
	const table = "What a request with an idempotency key leaves in Redis; the key has 36 bytes and a reply 20"
	backends := b.onlyOn(onRedis, "keyed")
	b.perform(ctx, backends, table, "a call", keyedRequests(call).measure)
	b.perform(ctx, backends, table, "a send", keyedRequests(count).measure)
}

type keyedRequests kind

func (k keyedRequests) measure(ctx context.Context, s *stage) error {
	d, err := s.deploy(ctx, setup{backend: s.backend, args: []string{"--materialize-interval", quickMaterialization.String()}})
	if err != nil {
		return err
	}
	// The counters are there beforehand, so that all growth is the requests'.
	if err := d.fill(ctx, manyKeys); err != nil {
		return err
	}
	before, err := d.restingBytes(ctx)
	if err != nil {
		return err
	}
	n := s.sized(20_000)
	request := func(ctx context.Context, i string) (ownBytes int64, err error) {
		key := uuid.NewSHA1(uuid.Nil, []byte(i)).String()
		target, value := addressOf(counterFunction, strconv.Itoa(int(number(i))%manyKeys)), message{kind: kind(k)}.padded(messageSize)
		if kind(k) != call {
			return int64(len(key)), d.client.Send(ctx, target, value, client.WithIdempotencyKey(key))
		}
		reply, err := d.client.Call(ctx, target, value, client.WithIdempotencyKey(key))
		return int64(len(key) + len(reply.Data)), err
	}
	own, err := sumOver(ctx, n, request)
	if err != nil {
		return err
	}
	after, err := d.restingBytes(ctx)
	if err != nil {
		return err
	}
	s.note("Bytes", float64(after-before)/float64(n))
	s.noteAgainst("Bytes beside the key and reply", float64(after-before-own)/float64(n), onBoth(300))

	// Repeats add nothing to the counts, if what was measured is enough to remember the keys.
	if _, err := sumOver(ctx, n/10, request); err != nil {
		return err
	}
	return checkCounts(ctx, d, counterFunction, manyKeys, int64(manyKeys+n))
}

// restingBytes is the memory of Redis's keys, once every change is materialized and the log is trimmed.
// Unlike used_memory, it leaves out the buffers of connections.
func (d *deployment) restingBytes(ctx context.Context) (size int64, err error) {
	if err := d.settle(ctx); err != nil {
		return 0, err
	}
	server := redis.NewClient(&redis.Options{Addr: d.redis})
	err = poll(ctx, 4*quickMaterialization, func() error {
		status, err := d.client.Status(ctx)
		if err != nil {
			return err
		}
		last := size
		if size, err = bytesOfKeys(ctx, server); err != nil {
			return err
		}
		// Leases and clocks are still written, so the size never stands quite still.
		if status.ChangelogBytes > size/1000 || max(size-last, last-size) > size/200 {
			return fmt.Errorf("a changelog of %d bytes, and keys that went from %d to %d", status.ChangelogBytes, last, size)
		}
		return nil
	})
	return size, errors.Join(err, server.Close())
}

func bytesOfKeys(ctx context.Context, server *redis.Client) (total int64, err error) {
	keys, err := server.Keys(ctx, "*").Result()
	for _, key := range keys {
		const everyElement = 0
		size, err := server.MemoryUsage(ctx, key, everyElement).Result()
		if err != nil && !errors.Is(err, redis.Nil) {
			return 0, err
		}
		total += size
	}
	return total, err
}
