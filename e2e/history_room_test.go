package e2e

import (
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"testing"

	"github.com/statefun-go/statefun/e2e/functions"
	"github.com/statefun-go/statefun/e2e/harness"
	"github.com/statefun-go/statefun/internal/redistest"
	"github.com/statefun-go/statefun/sdk/client"
)

// noise returns text that compresses to no less than so many bytes.
func noise(bytes int) string {
	random := make([]byte, bytes)
	rand.Read(random)
	return base64.StdEncoding.EncodeToString(random)
}

// onlyTheLatest returns an error unless kept is the end of all, and neither the whole nor nothing.
func onlyTheLatest(what string, kept, all []string) error {
	if len(kept) == 0 || len(kept) >= len(all) || !slices.Equal(kept, all[len(all)-len(kept):]) {
		return fmt.Errorf("%s has %.5q, want only the latest of %d", what, kept, len(all))
	}
	return nil
}

func TestHistoryAndStreamsNeverFillASmallRedis(t *testing.T) {
	t.Parallel()
	// A history keeps a message of this size whole. The messages alone outweigh Redis, and each is in a history and in a stream.
	const maxMemory, messageBytes, messagesEach = 12 << 20, 720, 24
	const waves = maxMemory/(messageBytes*messagesEach*partitions) + 1
	redis := redistest.Start(t, "--maxmemory", strconv.Itoa(maxMemory), "--maxmemory-policy", "noeviction")
	module := harness.Module(t, harness.Endpoint(harness.StartFunctions(t, harness.Go).URL, "history: {all: true}"))
	worker := startMembers(t, 1, module, "--redis", redis.URL(), "--materialize-interval", "50ms")[0].Worker

	ids, sent := idsEverywhere("herald"), map[string][]string{}
	var firstEvent string
	for wave := range waves {
		var lines []harness.Line
		for _, id := range slices.Repeat(ids, messagesEach) {
			news := fmt.Sprint(len(sent[id]), " ", noise(messageBytes))
			sent[id] = append(sent[id], news)
			value := harness.Value{Type: text("").Type, Value: json.RawMessage(strconv.Quote(news))}
			lines = append(lines, harness.Line{Function: functions.Herald, ID: id, Value: value})
		}
		// A refusal fails the test. The waits keep the backlog and the changelog from being the cause of one on a slow machine.
		worker.SendAll(lines)
		worker.AwaitCounts(harness.Status{})
		awaitMaterialized(t, redis, worker)
		if wave == 0 {
			early := follow(t, worker, addressOf(functions.Herald, ids[0]), "")
			firstEvent = early.upTo(t, sent[ids[0]][0])[0].ID
			early.stop()
		}
	}

	api := goClient(t, worker)
	for _, id := range ids {
		address := addressOf(functions.Herald, id)
		// The worker may still be removing the oldest while they are read.
		harness.Eventually(t, func() error {
			var received []string
			for _, entry := range collect(t, api.History(t.Context(), address, client.HistoryQuery{Kind: "received"})) {
				received = append(received, textOf(entry.Value))
			}
			return onlyTheLatest("the history of "+id, received, sent[id])
		})
		harness.Eventually(t, func() error {
			late := follow(t, worker, address, "")
			defer late.stop()
			seen, err := late.await(hasPublished(sent[id][len(sent[id])-1]))
			if err != nil {
				return err
			}
			return onlyTheLatest("the stream of "+id, seen.published(), sent[id])
		})
	}
	worker.Problem(http.StatusGone, harness.Get("/v1/stream/"+functions.Herald+"/"+ids[0]).With("after", firstEvent))
}
