//go:build rehearsal

package cutover

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/statefun-go/statefun/e2e/harness"
)

const talliesTopic = "tallies"

// output is what a consumer of the egress's topic sees with read_committed.
type output struct {
	t *testing.T

	mutex sync.Mutex
	// tallies has those of each address, in the topic's order.
	tallies map[string][]tally
	// arrivals has the times at which records came.
	arrivals []time.Time
}

func (k *kafka) watchOutput() *output {
	o := &output{t: k.t, tallies: map[string][]tally{}}
	client := k.newClient(kgo.ConsumeTopics(talliesTopic), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxWait(100*time.Millisecond))
	ctx := k.t.Context()
	var reading sync.WaitGroup
	reading.Go(func() {
		for ctx.Err() == nil {
			client.PollFetches(ctx).EachRecord(o.add)
		}
	})
	k.t.Cleanup(reading.Wait)
	return o
}

func (o *output) add(record *kgo.Record) {
	var published tally
	if err := json.Unmarshal(record.Value, &published); err != nil {
		o.t.Errorf("the output has %q: %v", record.Value, err)
	}
	o.mutex.Lock()
	defer o.mutex.Unlock()
	o.tallies[string(record.Key)] = append(o.tallies[string(record.Key)], published)
	o.arrivals = append(o.arrivals, time.Now())
}

// of returns an address's tallies from some runtimes.
func (o *output) of(address string, runtimes ...string) []tally {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	return slices.DeleteFunc(slices.Clone(o.tallies[address]), func(published tally) bool { return !slices.Contains(runtimes, published.By) })
}

// addresses lists every stage of every key, as the output's keys do.
func addresses() (all []string) {
	for _, stage := range stages {
		for key := range keys {
			all = append(all, stage+"/"+stageID(stage, keyName(key)))
		}
	}
	return all
}

// awaitCount waits until a runtime has published so many tallies of every address.
func (o *output) awaitCount(runtime string, count int) {
	o.t.Helper()
	o.await(runtime, func(tallies []tally) bool { return len(tallies) >= count })
}

// awaitNumber waits until a runtime has brought a number to every address.
func (o *output) awaitNumber(runtime string, number int) {
	o.t.Helper()
	o.await(runtime, func(tallies []tally) bool { return len(tallies) > 0 && tallies[len(tallies)-1].Last == number })
}

func (o *output) await(runtime string, enough func([]tally) bool) {
	o.t.Helper()
	for _, address := range addresses() {
		harness.Eventually(o.t, func() error {
			if tallies := o.of(address, runtime); !enough(tallies) {
				return fmt.Errorf("%s has %d tallies by %s, which end with %+v", address, len(tallies), runtime, tallies[max(0, len(tallies)-3):])
			}
			return nil
		})
	}
}

// wantEachOnce checks that two runtimes, one after the other, gave every address the numbers from 1 to last.
func (o *output) wantEachOnce(first, second string, last int) {
	o.t.Helper()
	for _, address := range addresses() {
		tallies := o.of(address, first, second)
		for i, published := range tallies {
			if published.Last != i+1 || published.Faults != 0 {
				o.t.Fatalf("tally %d of %s is %+v, after %+v", i+1, address, published, tallies[max(0, i-3):i])
			}
		}
		if len(tallies) != last {
			o.t.Fatalf("%s has %d tallies, want %d", address, len(tallies), last)
		}
	}
}

func (o *output) count(runtime string) (count int) {
	for _, address := range addresses() {
		count += len(o.of(address, runtime))
	}
	return count
}

// longestPause returns the longest time between two records so far.
func (o *output) longestPause() (longest time.Duration) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	for i := 1; i < len(o.arrivals); i++ {
		longest = max(longest, o.arrivals[i].Sub(o.arrivals[i-1]))
	}
	return longest
}

// uncommitted counts the offsets of the output's topic that are behind an open transaction.
func (k *kafka) uncommitted() (count int64) {
	k.t.Helper()
	stable, err := k.admin.ListCommittedOffsets(k.t.Context(), talliesTopic)
	check(k.t, errors.Join(err, stable.Error()))
	ends, err := k.admin.ListEndOffsets(k.t.Context(), talliesTopic)
	check(k.t, errors.Join(err, ends.Error()))
	for partition, end := range ends[talliesTopic] {
		count += end.Offset - stable[talliesTopic][partition].Offset
	}
	return count
}
