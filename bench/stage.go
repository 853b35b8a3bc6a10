package main

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/sdk/client"
)

// stage is a trial of any suite but workloads, which gives one row of figures.
type stage struct {
	*trial
	backend string
	figures []figure
}

// perform runs one case on each back end, and returns its figures. They count only if it passes its check.
func (b *bench) perform(ctx context.Context, backends []string, table, name string, measure func(context.Context, *stage) error) []figure {
	if !strings.Contains(name, b.only) {
		return nil
	}
	before := len(b.results.Figures)
	for _, backend := range backends {
		b.attempt(ctx, name+", "+backend, func(ctx context.Context, t *trial) error {
			s := &stage{trial: t, backend: backend}
			if err := measure(ctx, s); err != nil {
				return err
			}
			line := []string{t.name}
			for _, f := range s.figures {
				f.Table, f.Case, f.System = table, name, backend
				b.results.Figures = append(b.results.Figures, f)
				line = append(line, f.Name+": "+format(f.Value))
			}
			b.progress("%s", strings.Join(line, "; "))
			return nil
		})
	}
	return b.results.Figures[before:]
}

// shorten is for a case that is one of many. It takes a third of the usual time.
func (s *stage) shorten() {
	own := *s.options
	own.warmUp, own.duration = s.warmUp/3, s.duration/3
	s.options = &own
}

func (s *stage) note(name string, value float64) {
	s.figures = append(s.figures, figure{Name: name, Value: value})
}

// noteAgainst notes a figure that has a target on some back ends.
func (s *stage) noteAgainst(name string, value float64, atMost map[string]float64) {
	s.figures = append(s.figures, figure{Name: name, Value: value, AtMost: atMost[s.backend]})
}

func (s *stage) noteSpeed(what string, result speed) {
	s.note(what+" a second", result.Rate)
	s.note(what+", CPU µs each", result.CPU)
	s.note(what+", p50 ms", result.P50)
	s.note(what+", p99 ms", result.P99)
}

// notePercentiles notes latencies, whose median may have a target.
func (s *stage) notePercentiles(what string, latencies *histogram, atMost map[string]float64) {
	s.noteAgainst(what+", p50 ms", milliseconds(latencies.quantile(0.5)), atMost)
	s.note(what+", p99 ms", milliseconds(latencies.quantile(0.99)))
}

// noteCost notes the rate and the workers' CPU time for a known amount of work.
func (s *stage) noteCost(d *deployment, what string, units int, work func() error) error {
	cpu, start := d.usage().cpu, time.Now()
	if err := work(); err != nil {
		return err
	}
	s.note(what+" a second", float64(units)/time.Since(start).Seconds())
	s.note(what+", CPU µs each", microsecondsEach(d.usage().cpu-cpu, int64(units)))
	return nil
}

func (s *stage) noteSpace(ctx context.Context, d *deployment) error {
	s.note("Peak MiB", d.usage().peak)
	s.note("Disk MiB", directorySize(d.dataDir()))
	if d.redis == "" {
		return nil
	}
	memory, err := d.redisMemory(ctx)
	s.note("Redis MiB", memory)
	return err
}

func (o *options) sized(n int) int { return int(float64(n) * o.size) }

func quantity(n int, things string) string { return humanize.Comma(int64(n)) + " " + things }

// roomFor is an endpoint's setting that lets so many messages wait for one address, which gets a tenth of the backlog.
func roomFor(messages int) string { return "maxBacklog: " + strconv.Itoa(20*messages+1_000_000) }

// fill gives each of the keys a count of one.
func (d *deployment) fill(ctx context.Context, keys int) error {
	return d.fillKeysOf(ctx, counterFunction, keys)
}

func (d *deployment) fillKeysOf(ctx context.Context, function string, keys int) error {
	fillers := walking(function, fill, keys)
	if err := d.launch(ctx, fillers); err != nil {
		return err
	}
	filled, err := totalOf(ctx, d, fillers)
	if err != nil {
		return err
	}
	return expect("keys filled", filled, int64(keys))
}

// sendMany sends n messages to counters in bulk. The i-th goes to the id and has the delay that route gives.
func (d *deployment) sendMany(ctx context.Context, n, size int, route func(i int) (id string, delay time.Duration)) error {
	return d.sendManyTo(ctx, counterFunction, n, size, route)
}

func (d *deployment) sendManyTo(ctx context.Context, function string, n, size int, route func(i int) (id string, delay time.Duration)) error {
	const batchSize = 2000
	batch := make([]protocol.Message, 0, batchSize)
	for i := range n {
		id, delay := route(i)
		batch = append(batch, protocol.Message{Target: addressOf(function, id), Value: message{kind: count}.padded(size), Delay: delay})
		if len(batch) == batchSize || i == n-1 {
			if err := d.client.SendAll(ctx, batch); err != nil {
				return fmt.Errorf("send message %d of %d: %w", i+1, n, err)
			}
			batch = batch[:0]
		}
	}
	return nil
}

func spread(delay time.Duration) func(int) (string, time.Duration) {
	return func(i int) (string, time.Duration) { return strconv.Itoa(i % manyKeys), delay }
}

// killWorkers is kill -9.
func (d *deployment) killWorkers() {
	for _, worker := range d.workers {
		worker.kill()
	}
}

// timeStart starts the workers, and returns how many seconds pass until a request to key 0 succeeds.
// However often it is tried, it adds one to that key's count.
func (d *deployment) timeStart(ctx context.Context, request kind) (float64, error) {
	target, value, once := addressOf(counterFunction, "0"), message{kind: request}.padded(messageSize), client.WithIdempotencyKey("first")
	start := time.Now()
	if err := d.startWorkers(); err != nil {
		return 0, err
	}
	err := poll(ctx, 2*time.Millisecond, func() error {
		if request != call {
			return d.client.Send(ctx, target, value, once)
		}
		_, err := d.client.Call(ctx, target, value, once)
		return err
	})
	return time.Since(start).Seconds(), err
}
