package e2e

import (
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/statefun-go/statefun/e2e/functions"
	"github.com/statefun-go/statefun/e2e/harness"
	"github.com/statefun-go/statefun/protocol/pb"
)

// declaration is what a function says of one state.
type declaration struct {
	typename string
	expiry   pb.FromFunction_ExpirationSpec_ExpireMode
	ttl      time.Duration
}

// declarations is by function type, and then by state name.
type declarations map[string]map[string]declaration

var declaredByTheFunctions = declarations{
	functions.Swap: {
		"bool":   {typename: "io.statefun.types/bool"},
		"int":    {typename: "io.statefun.types/int"},
		"float":  {typename: "io.statefun.types/float"},
		"string": {typename: "io.statefun.types/string"},
	},
	functions.Expiring: {
		"after_write": {"io.statefun.types/bool", pb.FromFunction_ExpirationSpec_AFTER_WRITE, functions.TTL},
		"after_call":  {"io.statefun.types/bool", pb.FromFunction_ExpirationSpec_AFTER_INVOKE, functions.TTL},
		"forever":     {typename: "io.statefun.types/bool"},
	},
	functions.Actor: {"journal": {typename: functions.JournalType}},
}

// overheard is what functions have answered to requests with no message.
type overheard struct {
	mutex    sync.Mutex
	declared declarations
}

// overhear returns a URL in front of an SDK's functions. A request that has a message, or is refused, fails the test.
func overhear(t *testing.T, sdk harness.SDK) (*overheard, string) {
	heard, served := &overheard{declared: declarations{}}, proxyTo(t, sdk)
	return heard, startFront(t, func(request *pb.ToFunction) http.Handler {
		batch := request.GetInvocation()
		if len(batch.GetInvocations()) > 0 {
			t.Errorf("a function was sent a message: %v", batch)
		}
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			answer := httptest.NewRecorder()
			served.ServeHTTP(answer, r)
			var reply pb.FromFunction
			if err := proto.Unmarshal(answer.Body.Bytes(), &reply); err != nil || answer.Code != http.StatusOK {
				t.Errorf("the reply to %v has the status %d: %v", batch, answer.Code, err)
			}
			heard.add(batch.GetTarget(), reply.GetIncompleteInvocationContext().GetMissingValues())
			maps.Copy(w.Header(), answer.Header())
			_, _ = answer.Body.WriteTo(w)
		})
	}).url
}

func (o *overheard) add(target *pb.Address, specs []*pb.FromFunction_PersistedValueSpec) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	function := target.GetNamespace() + "/" + target.GetType()
	for _, spec := range specs {
		if o.declared[function] == nil {
			o.declared[function] = map[string]declaration{}
		}
		expiry := spec.GetExpirationSpec()
		ttl := time.Duration(expiry.GetExpireAfterMillis()) * time.Millisecond
		o.declared[function][spec.GetStateName()] = declaration{spec.GetTypeTypename(), expiry.GetMode(), ttl}
	}
}

func TestAnImportLearnsWhatApachesSDKsDeclare(t *testing.T) {
	onApachesSDKs(t, func(t *testing.T, s stack) {
		heard, url := overhear(t, s.sdk)
		module := harness.Module(t, harness.Endpoint(url))
		line := func(function, state, typename string) string {
			return fmt.Sprintf(`{"function": %q, "id": "ada", "state": %q, "type": %q, "base64": ""}`+"\n", function, state, typename)
		}
		importing := func(lines string) []string {
			folder := t.TempDir()
			writeFile(t, filepath.Join(folder, "lines"), []byte(lines))
			return []string{"import", filepath.Join(folder, "lines"), "--module", module, "--data-dir", filepath.Join(folder, "data")}
		}

		var all strings.Builder
		for function, states := range declaredByTheFunctions {
			for name, state := range states {
				all.WriteString(line(function, name, state.typename))
			}
		}
		if output := succeeds(t, importing(all.String())...); strings.Contains(output, "checked") {
			t.Errorf("the names were not checked: %s", output)
		}
		heard.mutex.Lock()
		declared := maps.Clone(heard.declared)
		heard.mutex.Unlock()
		equal(t, "the answers to the import", declared, declaredByTheFunctions)

		for function, states := range declaredByTheFunctions {
			names := slices.Sorted(maps.Keys(states))
			mentions(t, fails(t, importing(line(function, "other", "e2e/Other"))...), "it has "+strings.Join(names, ", ")+".")
			mentions(t, fails(t, importing(line(function, names[0], "e2e/Other"))...), fmt.Sprintf("as a %q", states[names[0]].typename))
		}
		// The herald has no state, which no answer tells from an SDK that names its state only for a message.
		mentions(t, succeeds(t, importing(line(functions.Herald, "other", "e2e/Other"))...), "not checked for e2e/herald: it named no state")
	})
}
