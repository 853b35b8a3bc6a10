package shard_test

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/statefun-go/statefun/dispatcher/call"
	"github.com/statefun-go/statefun/dispatcher/ops"
	"github.com/statefun-go/statefun/dispatcher/partition"
	"github.com/statefun-go/statefun/dispatcher/routes"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/dispatcher/shard"
	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/protocol/pb"
	"github.com/statefun-go/statefun/state"
)

var rewrite = flag.Bool("rewrite", false, "replace the output in testdata/*.txt with what the driver does now")

// TestScenarios plays each file in testdata. A file has commands, each followed by its output, which is indented.
//
//	start [partitions=1] [masters=0] [atomic=0] [budget=BYTES] [pageSize=N], and the options of reload. With no masters it uses a disk
//	reload [functions=f,g] [maxConcurrency=N] [maxBacklog=N]
//	crash                                  lose all that is not durable; the next start keeps the options
//	handover                               give up every partition, with 10s for the calls in flight
//	send ADDRESS VALUE [delay=DURATION]    a message from outside
//	call ADDRESS VALUE                     the same, and wait a minute for its answer
//	reply ADDRESS [set=VALUE] [answer=VALUE] [send=ADDRESS:VALUE,...] [bytes=N]
//	fail ADDRESS                           the function fails the call
//	flush [all]                            start the flushes that are due, or go on until none is
//	tick DURATION
//	hang PART, thaw PART                   disk, master0, master1..., copy (the local changelog), or reads (all of them)
//	read N                                 let so many reads through while they hang
//	fill MASTER, empty MASTER              go well over maxmemory, and back
//	move PARTITION MASTER                  reshard
//	fence PARTITION                        another worker claims it unseen, and soon lets it go
//	pause, resume, purge, mailbox, state ADDRESS
//	stats
//
// The address f/a1 is the id a1 of the function f. An id's last digit is its partition, and partitions are dealt to the
// masters in turn. The value x*100 is 100 bytes long. Every function has one state value, and declares it unasked.
func TestScenarios(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(paths) == 0 {
		t.Fatalf("found no scenarios: %v", err)
	}
	for _, path := range paths {
		t.Run(strings.TrimSuffix(filepath.Base(path), ".txt"), func(t *testing.T) {
			want, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			switch got := play(t, string(want)); {
			case got == string(want):
			case !*rewrite:
				t.Errorf("%s plays differently. If this is right, run the test with -rewrite:\n%s", path, got)
			default:
				if err := os.WriteFile(path, []byte(got), 0o600); err != nil {
					t.Fatal(err)
				}
			}
		})
	}
}

const indent = "    "

// play returns a script with its output made afresh.
func play(t *testing.T, script string) string {
	s := &scenario{t: t, settings: options{}, now: time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC)}
	defer s.crash()
	for line := range strings.Lines(script) {
		if strings.HasPrefix(line, indent) {
			continue
		}
		s.output.WriteString(line)
		if words := strings.Fields(line); len(words) > 0 && !strings.HasPrefix(line, "#") {
			s.run(words)
		}
	}
	return s.output.String()
}

type options map[string]string

type scenario struct {
	t      *testing.T
	output strings.Builder
	// settings has the options of every start and reload so far.
	settings options
	backEnd  *backEnd
	// worker is nil after a crash, and now is when that was.
	worker *worker
	now    time.Time
	// reply is what the function says next.
	reply    []byte
	messages int
}

func (s *scenario) say(format string, arguments ...any) {
	s.output.WriteString(indent + fmt.Sprintf(format, arguments...) + "\n")
}

// verbs has each command's count of arguments, and then its options.
var verbs = map[string]string{
	"start": "0 partitions masters atomic budget pageSize functions maxConcurrency maxBacklog", "reload": "0 functions maxConcurrency maxBacklog",
	"crash": "0", "handover": "0", "send": "2 delay", "call": "2", "reply": "1 set answer send bytes", "fail": "1", "flush": "0 all",
	"tick": "1", "hang": "1", "thaw": "1", "read": "1", "fill": "1", "empty": "1", "move": "2", "fence": "1",
	"pause": "1", "resume": "1", "purge": "1", "mailbox": "1", "state": "1", "stats": "0",
}

func (s *scenario) run(words []string) {
	verb, given, usage := words[0], options{}, strings.Fields(verbs[words[0]])
	if len(usage) == 0 || len(words) <= s.number(usage[0]) || (s.worker == nil && verb != "start" && verb != "hang" && verb != "thaw") {
		s.t.Fatalf("%q is no command that can run now: see TestScenarios", words)
	}
	words, rest := words[:1+s.number(usage[0])], words[1+s.number(usage[0]):]
	for _, option := range rest {
		name, value, _ := strings.Cut(option, "=")
		if given[name] = cmp.Or(value, "true"); !slices.Contains(usage[1:], name) {
			s.t.Fatalf("%s has no option %q: see TestScenarios", verb, name)
		}
	}
	if s.worker != nil {
		s.worker.steps = 0
	}
	switch w := s.worker; verb {
	case "start":
		s.start(given)
	case "reload":
		w.do(func() { w.SetRoutes(s.routes(given)) })
	case "crash":
		s.crash()
	case "handover":
		w.do(func() { w.HandOverAll(10 * time.Second) })
	case "reply", "fail":
		s.finish(s.address(words[1]), verb == "fail", given)
	case "flush":
		for w.flush(); given["all"] != "" && len(w.gathering) > 0; {
			w.flush()
		}
	case "tick":
		w.tick(s.duration(words[1]))
	case "stats":
		s.say("%s", w.describeStats())
	case "hang", "thaw", "read", "fill", "empty", "move", "fence":
		s.disturb(words)
	default:
		s.request(words, given)
	}
}

func (s *scenario) start(given options) {
	s.crash()
	table, partitions := s.routes(given), s.setting("partitions", 1)
	if s.backEnd == nil {
		s.backEnd = newBackEnd(partitions, s.setting("masters", 0))
		s.backEnd.atomic = s.setting("atomic", 0) == 1
	}
	config := shard.Config{
		Storage: s.backEnd.storage(), Routes: table, MemoryBudget: int64(s.setting("budget", 64<<20)), PageSize: s.setting("pageSize", 0),
		MaterializeInterval: time.Hour,
	}
	if s.backEnd.shared {
		config.Member = &shard.Member{Self: state.Member{ID: "worker", Address: "worker"}, Lease: 10 * time.Second, Observe: func(state.View) {}}
	}
	w := &worker{
		Driver: shard.New(s.t.Context(), config, s.now), t: s.t, backEnd: s.backEnd, say: s.say, called: s.called, now: s.now,
		owners: make([]*shard.Ownership, partitions),
	}
	s.worker = w
	w.do(func() {
		var every []int
		for number := range partitions {
			every = append(every, number)
		}
		if !s.backEnd.shared {
			w.Acquire(every...)
		}
	})
	// A member needs a few beats to claim its partitions.
	w.tick(100 * time.Millisecond)
	w.flush()
}

func (s *scenario) crash() {
	if s.worker != nil {
		s.worker.stop()
		s.backEnd.store.Crash(0)
		s.now, s.worker = s.worker.now, nil
		for number, lease := range s.backEnd.leases {
			if lease.Held {
				s.backEnd.lost[number] = state.ErrLeaseEnded
			}
		}
	}
}

func (s *scenario) routes(given options) *routes.Table {
	maps.Copy(s.settings, given)
	table := &routes.Table{Endpoints: map[protocol.TypeName]*routes.Endpoint{}}
	for name := range strings.SplitSeq(cmp.Or(s.settings["functions"], "f,g"), ",") {
		endpoint := routes.NewEndpoint(s)
		endpoint.MaxConcurrency = s.setting("maxConcurrency", endpoint.MaxConcurrency)
		endpoint.MaxBacklog = int64(s.setting("maxBacklog", routes.DefaultMaxBacklog))
		table.Endpoints[protocol.TypeName{Namespace: "test", Name: name}] = endpoint
	}
	return table
}

func (s *scenario) disturb(words []string) {
	b, verb, part := s.backEnd, words[0], words[1]
	switch verb {
	case "move":
		b.server[s.number(part)] = words[2]
	case "read":
		b.reads = s.number(part)
	case "fence":
		b.lost[s.number(part)] = errFenced
	case "fill", "empty":
		b.full[part] = verb == "fill"
	default:
		if b.hung[part] = verb == "hang"; part != "reads" && part != "copy" && !slices.Contains(b.server, part) {
			s.t.Fatalf("there is no %q to %s", part, verb)
		}
	}
	if s.worker != nil {
		s.worker.do(func() {})
	}
}

func (s *scenario) request(words []string, given options) {
	w, name, target := s.worker, strings.Join(words, " "), s.address(words[1])
	s.messages++
	unique, number := strconv.Itoa(s.messages), rows.PartitionOf(target, len(w.owners))
	switch words[0] {
	case "send":
		message := partition.Submission{Target: target, Value: s.value(words[2]), Delay: s.duration(cmp.Or(given["delay"], "0"))}
		ask(w, name, &ops.Submit{Partition: number, Entries: []partition.Entry{partition.NewSend(message, rows.OriginOf([]byte(unique)))}}, done)
	case "call":
		entry := partition.NewCall(partition.Submission{Target: target, Value: s.value(words[2])}, unique)
		ask(w, name, &ops.Submit{Partition: number, Entries: []partition.Entry{entry}, Await: &ops.Await{Timeout: time.Minute}},
			func(answer protocol.Value) string { return "answered " + showValue(answer.Data) })
	case "state":
		ask(w, name, &ops.ReadState{Address: target}, func(values map[string]protocol.Value) string {
			return cmp.Or(showValue(values[stateName].Data), "none")
		})
	case "mailbox":
		ask(w, name, &ops.ReadMailbox{Address: target}, func(info partition.MailboxInfo) string {
			if info.Backlog == 0 {
				return "empty"
			}
			return fmt.Sprintf("%d waiting for %s", info.Backlog, info.WaitingFor)
		})
	default:
		kinds := map[string]partition.RepairKind{"pause": partition.Pause, "resume": partition.Resume, "purge": partition.Purge}
		ask(w, name, &ops.Repair{Address: target, Kind: kinds[words[0]]}, done)
	}
}

const stateName, valueType = "value", "test/Text"

// Call implements [call.Caller].
func (s *scenario) Call(context.Context, protocol.TypeName, []byte) ([]byte, error) {
	return s.reply, nil
}

// called answers a call that only discovers state, and tells of any other.
func (s *scenario) called(c *shard.Call) bool {
	if len(c.Request.Declared) == 0 {
		s.reply = rows.Encode(&pb.FromFunction{Response: &pb.FromFunction_IncompleteInvocationContext_{
			IncompleteInvocationContext: &pb.FromFunction_IncompleteInvocationContext{
				MissingValues: []*pb.FromFunction_PersistedValueSpec{{StateName: stateName, TypeTypename: valueType}},
			},
		}})
		reply, err := c.Do(s.t.Context())
		s.worker.step(func() { s.worker.Finish(c, reply, err) })
		return false
	}
	var messages []string
	for _, message := range c.Request.Messages {
		_, value := message.Read()
		messages = append(messages, showValue(value.Data))
	}
	text := strings.Join(messages, " ")
	if stored := c.Request.Values[0]; stored != nil {
		text += ", and has " + showValue(stored)
	}
	s.say("%s/%s is called with %s", c.Request.Target.Type.Name, strings.TrimRight(c.Request.Target.ID, "_"), text)
	return true
}

// finish ends an address's oldest call.
func (s *scenario) finish(target protocol.Address, fails bool, given options) {
	w := s.worker
	at := slices.IndexFunc(w.calls, func(c *shard.Call) bool { return c.Request.Target == target })
	if at < 0 {
		s.t.Fatalf("%s has no call in flight:\n%s", target, &s.output)
	}
	c := w.calls[at]
	w.calls = slices.Delete(w.calls, at, at+1)
	if fails {
		w.do(func() { w.Finish(c, nil, &call.Error{Kind: call.Failed, Reason: "it failed"}) })
		return
	}
	s.reply = rows.Encode(&pb.FromFunction{Response: &pb.FromFunction_InvocationResult{InvocationResult: s.result(c, given)}})
	reply, err := c.Do(s.t.Context())
	if given["bytes"] == "" {
		w.do(func() { w.Finish(c, reply, err) })
		return
	}
	w.do(func() {
		w.ReserveReply(c, int64(s.number(given["bytes"])), func() { w.granted = append(w.granted, func() { w.Finish(c, reply, err) }) })
	})
}

func (s *scenario) result(c *shard.Call, given options) *pb.FromFunction_InvocationResponse {
	result := &pb.FromFunction_InvocationResponse{}
	send := func(target protocol.Address, value string) {
		result.OutgoingMessages = append(result.OutgoingMessages, &pb.FromFunction_Invocation{Target: rows.WireAddress(target), Argument: rows.WireValue(s.value(value))})
	}
	if value := given["set"]; value != "" {
		result.StateMutations = []*pb.FromFunction_PersistedValueMutation{{
			MutationType: pb.FromFunction_PersistedValueMutation_MODIFY, StateName: stateName, StateValue: rows.WireValue(s.value(value)),
		}}
	}
	if value := given["answer"]; value != "" {
		caller, _ := c.Request.Messages[0].Read()
		send(caller, value)
	}
	for message := range strings.FieldsFuncSeq(given["send"], func(r rune) bool { return r == ',' }) {
		target, value, _ := strings.Cut(message, ":")
		send(s.address(target), value)
	}
	return result
}

// address pads the id until it falls in the partition that it names.
func (s *scenario) address(text string) protocol.Address {
	name, id, _ := strings.Cut(text, "/")
	address, number, partitions := protocol.Address{Type: protocol.TypeName{Namespace: "test", Name: name}, ID: id}, s.number(text[len(text)-1:]), len(s.backEnd.server)
	if number >= partitions {
		s.t.Fatalf("%s names a partition that does not exist", text)
	}
	for rows.PartitionOf(address, partitions) != number {
		address.ID += "_"
	}
	return address
}

func (s *scenario) value(text string) protocol.Value {
	text, times, _ := strings.Cut(text, "*")
	return protocol.Value{Type: valueType, Data: []byte(strings.Repeat(text, s.number(cmp.Or(times, "1"))))}
}

func showValue(data []byte) string {
	if len(data) > 20 {
		return fmt.Sprintf("%c*%d", data[0], len(data))
	}
	return string(data)
}

func (s *scenario) setting(name string, otherwise int) int {
	return s.number(cmp.Or(s.settings[name], strconv.Itoa(otherwise)))
}

func (s *scenario) number(text string) int {
	number, err := strconv.Atoi(text)
	if err != nil {
		s.t.Fatal(err)
	}
	return number
}

func (s *scenario) duration(text string) time.Duration {
	duration, err := time.ParseDuration(text)
	if err != nil {
		s.t.Fatal(err)
	}
	return duration
}
