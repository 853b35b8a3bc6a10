//go:build rehearsal

package cutover

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"testing"

	"github.com/statefun-go/statefun/e2e/harness"
)

// job is a StateFun job in a Flink cluster of its own. Its methods make the requests that the `flink` command makes.
type job struct {
	t       *testing.T
	cluster *harness.Process
	api     *harness.Client
	path    string
}

func findJob(t *testing.T, cluster *harness.Process, apiURL string) *job {
	t.Helper()
	j := &job{t: t, cluster: cluster, api: harness.NewClient(t, apiURL), path: "/jobs"}
	j.path += "/" + get[struct{ Jobs []struct{ ID string } }](j, "").Jobs[0].ID
	j.awaitState("RUNNING")
	return j
}

func get[T any](j *job, route string) T {
	j.t.Helper()
	return harness.Decode[T](j.t, j.api.Expect(http.StatusOK, harness.Get(j.path+route)).Body)
}

// state fails the test if the job has failed.
func (j *job) state() string {
	j.t.Helper()
	state := get[struct{ State string }](j, "").State
	if state == "FAILED" {
		j.t.Fatalf("the job has failed: %s", get[map[string]any](j, "/exceptions")["root-exception"])
	}
	return state
}

func (j *job) awaitState(want string) {
	j.t.Helper()
	harness.Eventually(j.t, func() error {
		if state := j.state(); state != want {
			return fmt.Errorf("the job is %s, want %s", state, want)
		}
		return nil
	})
}

type checkpoints struct {
	Counts struct{ Completed int }
	Latest struct {
		Completed struct {
			Path string `json:"external_path"`
		}
	}
}

// awaitCheckpoints waits until so many more have completed.
func (j *job) awaitCheckpoints(more int) {
	j.t.Helper()
	want := get[checkpoints](j, "/checkpoints").Counts.Completed + more
	harness.Eventually(j.t, func() error {
		state := j.state()
		if completed := get[checkpoints](j, "/checkpoints").Counts.Completed; completed < want {
			return fmt.Errorf("the job is %s and has completed %d checkpoints, want %d", state, completed, want)
		}
		return nil
	})
}

// cancelWithSavepoint is `flink cancel --withSavepoint`. Like the next three, it returns the directory that Flink wrote.
// `flink stop` cannot take its place: it hangs under StateFun 3.0 and 3.2, and fails a Kafka ingress under 3.3.
func (j *job) cancelWithSavepoint() string {
	j.t.Helper()
	directory := j.trigger("/savepoints", `{"cancel-job": true}`)
	j.awaitState("CANCELED")
	return directory
}

// nativeSavepoint is `flink savepoint --type native`.
func (j *job) nativeSavepoint() string {
	j.t.Helper()
	return j.trigger("/savepoints", `{"cancel-job": false, "formatType": "NATIVE"}`)
}

// savepoint is `flink savepoint`, after which the job goes on.
func (j *job) savepoint() string {
	j.t.Helper()
	return j.trigger("/savepoints", `{"cancel-job": false}`)
}

// cancel is `flink cancel`, for a job that retains its last checkpoint.
func (j *job) cancel() string {
	j.t.Helper()
	j.api.Expect(http.StatusAccepted, harness.Request{Method: http.MethodPatch, Path: j.path})
	j.awaitState("CANCELED")
	return j.directory(get[checkpoints](j, "/checkpoints").Latest.Completed.Path)
}

func (j *job) trigger(route, body string) string {
	j.t.Helper()
	accepted := j.api.Expect(http.StatusAccepted, harness.Request{Method: http.MethodPost, Path: j.path + route, Body: []byte(body)})
	id := harness.Decode[map[string]string](j.t, accepted.Body)["request-id"]
	var progress struct {
		Status    struct{ ID string }
		Operation struct {
			Location string
			Failure  struct {
				Trace string `json:"stack-trace"`
			} `json:"failure-cause"`
		}
	}
	harness.Eventually(j.t, func() error {
		check(j.t, json.Unmarshal(get[json.RawMessage](j, "/savepoints/"+id), &progress))
		if progress.Status.ID != "COMPLETED" {
			return fmt.Errorf("the savepoint is %s", progress.Status.ID)
		}
		return nil
	})
	if progress.Operation.Location == "" {
		j.t.Fatalf("the savepoint has failed: %s", progress.Operation.Failure.Trace)
	}
	return j.directory(progress.Operation.Location)
}

func (j *job) directory(location string) string {
	j.t.Helper()
	parsed, err := url.Parse(location)
	check(j.t, err)
	return parsed.Path
}
