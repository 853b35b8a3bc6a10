// Package cluster makes a worker one of many. It beats the registry, acts on what placement decides, and
// tells the dispatcher where every other partition is.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/statefun-go/statefun/dispatcher"
	"github.com/statefun-go/statefun/dispatcher/placement"
	"github.com/statefun-go/statefun/internal/peer"
	"github.com/statefun-go/statefun/state"
)

// Config is a worker's place in its application.
type Config struct {
	// Storage has a registry.
	Storage state.Storage
	// Self has [peer.TLSPrefix] before its address if the worker speaks TLS.
	Self  state.Member
	Lease time.Duration
	// Crowded, if set, says that the copy should be trimmed as soon as it can be.
	Crowded func() bool
	Logger  *slog.Logger
}

// Cluster is this worker's membership. It implements [dispatcher.Peers].
type Cluster struct {
	config     Config
	dispatcher *dispatcher.Dispatcher
	client     *peer.Client
	server     *peer.Server
	warnings   foldedLog

	directory atomic.Pointer[directory]
	refresh   chan struct{}
	failed    chan error
	// waitOver is closed when a worker that is leaving has nothing more to wait for.
	waitOver    chan struct{}
	stopWaiting func()
	// abandoned is the partitions that the beat under way has yet to drop from the copy.
	abandoned []state.Claim

	// ctx ends the beats, and with them every claim.
	ctx        context.Context
	cancel     context.CancelFunc
	goroutines sync.WaitGroup

	mu sync.Mutex
	// claims has an entry for each partition that this worker is claiming, serving, repairing or letting go.
	claims    map[int]*claim
	leaving   bool
	served    int
	placement *placement.Worker
	// lastBeat is when one last began, lastView when one last heard of every partition, and lastContact when one last
	// did that or found Redis down.
	lastBeat, lastView, lastContact time.Time
	safeToLeave                     bool
}

// New returns a cluster that has yet to [Cluster.Join].
func New(config Config) *Cluster {
	c := &Cluster{
		config: config, client: peer.NewClient(), refresh: make(chan struct{}, 1), failed: make(chan error, 1),
		claims: map[int]*claim{}, warnings: foldedLog{logger: config.Logger},
		placement: placement.NewWorker(config.Storage.Partitions, config.Lease), waitOver: make(chan struct{}),
	}
	c.stopWaiting = sync.OnceFunc(func() { close(c.waitOver) })
	c.directory.Store(&directory{routes: make([]route, config.Storage.Partitions)})
	// The secret is unknown until the first beat, so no request arrives before there is a dispatcher.
	c.server = peer.NewServer(
		func() string { return c.directory.Load().secret },
		func(ctx context.Context, request []byte) []byte { return c.dispatcher.ServePeer(ctx, request) },
	)
	return c
}

// Handler serves other workers, at [peer.Path].
func (c *Cluster) Handler() http.Handler { return c.server }

// Join makes the worker a member, and returns once it serves the partitions that it could claim at once.
// The context bounds only that. [Cluster.Leave] must follow, whatever it returns.
func (c *Cluster) Join(ctx context.Context, d *dispatcher.Dispatcher) error {
	c.dispatcher = d
	c.ctx, c.cancel = context.WithCancel(context.WithoutCancel(ctx))
	const attempts = 5
	err := c.beat(ctx)
	for attempt := 1; attempt < attempts && err != nil && !isFinal(err) && ctx.Err() == nil; attempt++ {
		time.Sleep(maxBeatInterval)
		err = c.beat(ctx)
	}
	if err != nil {
		return fmt.Errorf("join the application's workers: %w", err)
	}
	c.goroutines.Go(c.beatLoop)
	c.goroutines.Go(c.trimLoop)
	for _, claim := range c.currentClaims() {
		select {
		case <-claim.settled:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	select {
	case err := <-c.failed:
		return err
	default:
		return nil
	}
}

// Failed yields the reason why the worker cannot go on.
func (c *Cluster) Failed() <-chan error { return c.failed }

func (c *Cluster) fail(err error) {
	select {
	case c.failed <- err:
	default:
	}
}

// Leave hands every partition over, giving calls in flight until ctx ends. Then it waits until Redis has made
// the worker's last writes safe. The worker can still forward requests afterwards, until [Cluster.Close].
func (c *Cluster) Leave(ctx context.Context) {
	c.mu.Lock()
	c.leaving = true
	c.mu.Unlock()
	c.Refresh()
	claims := c.currentClaims()
	for _, claim := range claims {
		claim.askHandOver(ctx)
	}
	for _, claim := range claims {
		<-claim.released
	}
	if !c.awaitSafety(ctx) {
		c.config.Logger.Warn("Redis has not made this worker's last writes safe. Keep its data directory: " +
			"partitions that need them are held until it returns")
	}
}

// awaitSafety waits for as long as ctx and Redis's answers last, but a little in any case, since the calls may have
// taken all of the time.
func (c *Cluster) awaitSafety(ctx context.Context) bool {
	const leastWait = 3 * time.Second
	for began, over := time.Now(), false; ; {
		c.mu.Lock()
		safe, heardAt := c.safeToLeave, c.lastView
		c.mu.Unlock()
		if heardAt.IsZero() {
			return true // It never took part.
		}
		if over || (ctx.Err() != nil && time.Since(began) >= leastWait) || time.Since(heardAt) >= c.config.Lease {
			return safe
		}
		select {
		case <-c.waitOver:
			over = true
		case <-time.After(hurriedInterval):
		}
	}
}

// Close ends the membership. The dispatcher must be closed first.
func (c *Cluster) Close(ctx context.Context) {
	c.server.Close()
	c.client.Close()
	if c.cancel == nil {
		return
	}
	c.cancel()
	c.goroutines.Wait()
	c.warnings.flush()
	ctx, cancel := context.WithTimeout(ctx, farewellWait)
	defer cancel()
	if err := c.config.Storage.Registry.Leave(ctx, c.config.Self); err != nil && !errors.Is(err, state.ErrStoreGone) {
		c.config.Logger.Warn("could not sign off, so this worker stays listed until its lease ends", "error", err)
	}
}

func (c *Cluster) currentClaims() []*claim {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Values(c.claims))
}
