package restore_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"pgregory.net/rapid"

	"github.com/statefun-go/statefun/dispatcher/call"
	"github.com/statefun-go/statefun/dispatcher/partition"
	"github.com/statefun-go/statefun/dispatcher/restore"
	"github.com/statefun-go/statefun/dispatcher/routes"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/dispatcher/shard"
	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/state"
	"github.com/statefun-go/statefun/state/memstore"
)

// The application: a source numbers the messages that it gets, and tells every sink. A sink logs what it hears.
var (
	sourceType = protocol.TypeName{Namespace: "test", Name: "source"}
	sinkType   = protocol.TypeName{Namespace: "test", Name: "sink"}
	sinks      = []string{"x", "y\x00", "broken"}
	queue      = rows.QueueAddress("out")

	logState   = call.Declaration{Name: "log", Type: "test/text"}
	largeState = call.Declaration{Name: "large", Type: "test/text", TTL: time.Hour.Milliseconds()}
)

func text(s string) protocol.Value { return protocol.Value{Type: "test/text", Data: []byte(s)} }

// world is a real driver, whose I/O happens in any order.
type world struct {
	t          *rapid.T
	now        time.Time
	sinkBroken bool

	partitions int
	driver     *shard.Driver
	// base is what the driver started from, and durable that with every record since, as a savepoint has it.
	base, durable *memstore.Store
	calls         []*shard.Call
	reads, writes []*shard.Task
	tickAt        time.Time
}

func (w *world) must(err error) {
	if err != nil {
		w.t.Helper()
		w.t.Fatal(err)
	}
}

// restart moves the application, as it is durable, to a new driver.
func (w *world) restart(partitions int, atomic bool) {
	ctx, from, fromPartitions := context.Background(), w.durable, w.partitions
	w.partitions, w.base, w.durable = partitions, memstore.NewStore(partitions), memstore.NewStore(partitions)
	for _, store := range []*memstore.Store{w.base, w.durable} {
		w.must(restore.Repartition(ctx, from, fromPartitions, store, partitions))
	}

	endpoint := routes.NewEndpoint(nil)
	endpoint.MaxBatch, endpoint.InitialBackoff = 3, time.Second
	storage := state.Storage{Partitions: partitions, Store: w.base, Log: applyingLog{memstore.NewLog(partitions), w}}
	if !atomic {
		storage.Registry = soleOwner{log: storage.Log}
	}
	w.calls, w.reads, w.writes = nil, nil, nil
	w.driver = shard.New(ctx, shard.Config{
		Routes:  &routes.Table{Endpoints: map[protocol.TypeName]*routes.Endpoint{sourceType: endpoint, sinkType: endpoint}},
		Storage: storage, MemoryBudget: 1 << 30, MaterializeInterval: 1e6 * time.Hour, PageSize: 2,
	}, w.now)
	numbers := make([]int, partitions)
	for i := range numbers {
		numbers[i] = i
	}
	for w.step(func() { w.driver.Acquire(numbers...) }); len(w.reads) > 0; {
		w.load()
	}
}

// applyingLog applies each record to the world's durable rows.
type applyingLog struct {
	state.Log
	w *world
}

func (l applyingLog) Append(ctx context.Context, records []state.Record) error {
	writer := restore.NewWriter(l.w.durable, l.w.partitions)
	for _, record := range records {
		l.w.must(writer.Apply(ctx, record.Partition, record.Data))
	}
	return writer.Flush(ctx)
}

// soleOwner makes the partitions exchange messages as they do on a Redis Cluster.
type soleOwner struct {
	state.Registry
	log state.Log
}

func (o soleOwner) Flush(ctx context.Context, records []state.Record, _ []int) error {
	return o.log.Append(ctx, records)
}

func (soleOwner) Atomic() bool                  { return false }
func (soleOwner) Condition(int) state.Condition { return state.Condition{} }

func (w *world) owner(address protocol.Address) *shard.Ownership {
	return w.driver.Ownership(rows.PartitionOf(address, w.partitions))
}

func (w *world) step(event func()) {
	ready := w.driver.Step(w.now, event)
	w.must(errors.Join(ready.Failure, ready.Unfit))
	w.calls, w.tickAt = append(w.calls, ready.Calls...), ready.TickAt
	for _, task := range ready.Tasks {
		if task.Kind == shard.Gather || task.Kind == shard.Write {
			w.writes = append(w.writes, task)
		} else {
			w.reads = append(w.reads, task)
		}
	}
}

func (w *world) collect() { w.step(func() {}) }

func (w *world) doFirst(tasks *[]*shard.Task) {
	if len(*tasks) > 0 {
		task := (*tasks)[0]
		*tasks = (*tasks)[1:]
		task.Do(task.Context)
		w.step(func() { w.driver.Done(task) })
	}
}

func (w *world) load() { w.doFirst(&w.reads) }

// commit seals a flush, and then appends it.
func (w *world) commit() {
	w.doFirst(&w.writes)
	w.doFirst(&w.writes)
}

func (w *world) answerCall() {
	if len(w.calls) == 0 {
		return
	}
	c := w.calls[0]
	w.calls = w.calls[1:]
	reply, err := w.function(c.Request)
	w.step(func() { w.driver.Finish(c, reply, err) })
}

func (w *world) pass(d time.Duration) {
	w.now = w.now.Add(d)
	w.step(w.driver.Tick)
}

// settle does everything that is due.
func (w *world) settle() {
	for w.collect(); len(w.calls)+len(w.reads) > 0 || len(w.writes) > 0 || (!w.tickAt.IsZero() && !w.tickAt.After(w.now)); {
		w.load()
		w.answerCall()
		w.commit()
		w.pass(0)
	}
}

// submit calls accepted if the entry becomes durable before the next restart.
func (w *world) submit(entry partition.Entry, accepted func()) {
	intake := partition.Intake{Entries: []partition.Entry{entry}, Ticket: &partition.Ticket{Forwarder: entry.IdempotencyKey + entry.ReplyID}}
	if entry.ReplyID != "" {
		intake.Waiter = &partition.Waiter{Deliver: func(protocol.Value, error) {}}
	}
	owner := w.owner(entry.Envelope.Target())
	owner.Submit(intake, func(_ int, refusal error) {
		w.must(refusal)
		owner.AfterDurable(accepted)
	})
	w.collect()
}

func (w *world) function(request *call.Request) (*call.Reply, error) {
	if len(request.Declared) == 0 {
		return &call.Reply{Missing: []call.Declaration{logState, largeState}}, nil
	}
	if request.Target.ID == "broken" && w.sinkBroken {
		return nil, errors.New("the sink is broken")
	}
	logPlace, _ := request.Declared.Index(logState.Name)
	reply, log := &call.Reply{Applied: len(request.Messages)}, string(request.Values[logPlace])
	envelope := func(to protocol.Address, s string) rows.Envelope {
		return (&rows.Sender{Caller: request.Target}).Envelope(to, rows.WireValue(text(s)))
	}
	send := func(to protocol.Address, s string) {
		reply.Sends = append(reply.Sends, call.Send{Hash: rows.Hash(to), Envelope: envelope(to, s)})
	}
	for _, message := range request.Messages {
		caller, value := message.Read()
		if request.Target.Type == sinkType {
			word, replyID, _ := strings.Cut(string(value.Data), " ")
			if log += " " + caller.ID + ":" + word; replyID != "" {
				send(rows.ReplyAddress(replyID), "first")
				send(rows.ReplyAddress(replyID), "second")
			}
			continue
		}
		log += "."
		number := strconv.Itoa(len(log))
		for _, id := range sinks {
			send(protocol.Address{Type: sinkType, ID: id}, number+" "+caller.ID)
		}
		send(queue, request.Target.ID+":"+number)
		reminder := envelope(protocol.Address{Type: sinkType, ID: "reminders"}, number)
		reply.Timers = append(reply.Timers, call.Timer{Token: "reminder", DelayMillis: time.Hour.Milliseconds(), Envelope: reminder})
		reply.Rejected = append(reply.Rejected, call.Rejected{Envelope: reminder, Reason: "unwanted"})
	}
	reply.Mutations = []call.Mutation{{Declaration: logState, Data: []byte(log)}, {Declaration: largeState, Data: make([]byte, 2000)}}
	return reply, nil
}
