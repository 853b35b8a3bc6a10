package api_test

import (
	"fmt"
	"maps"
	"math"
	"path"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/statefun-go/statefun/internal/worker/workertest"
	"github.com/statefun-go/statefun/sdk/client"
)

// document is as much of OpenAPI as ours uses.
type document struct {
	Paths      map[string]map[string]*operation
	Components struct {
		Parameters map[string]parameter
		Schemas    map[string]*schema
	}
}

type operation struct {
	Security   []map[string][]string
	Parameters []parameter
	Responses  map[string]struct {
		Ref     string `json:"$ref"`
		Content map[string]struct{ Schema *schema }
	}
}

type parameter struct {
	Ref      string `json:"$ref"`
	Name, In string
}

type schema struct {
	Ref string `json:"$ref"`
	// Type is a name or a list of them.
	Type                        any
	Required, Enum              []string
	Properties                  map[string]*schema
	Items, AdditionalProperties *schema
	// OneOf has a text first, and then an object.
	OneOf []*schema
}

var placeholder = regexp.MustCompile(`\{\w+\}`)

// find takes HEAD to be described by GET, as HTTP does.
func (d *document) find(e example) (template string, op *operation) {
	method, used := e.route()
	method = strings.Replace(strings.ToLower(method), "head", "get", 1)
	for template, operations := range d.Paths {
		if matched, _ := path.Match(placeholder.ReplaceAllString(template, "*"), used); matched && operations[method] != nil {
			return template, operations[method]
		}
	}
	return "", nil
}

func (d *document) parameters(op *operation, in string) (names []string) {
	for _, p := range op.Parameters {
		if p.Ref != "" {
			p = d.Components.Parameters[path.Base(p.Ref)]
		}
		if p.In == in {
			names = append(names, p.Name)
		}
	}
	return slices.Sorted(slices.Values(names))
}

// check is stricter than JSON Schema: a field that is not described is a mismatch.
func (d *document) check(t *testing.T, at string, s *schema, value any) {
	t.Helper()
	if s != nil && s.OneOf != nil {
		if _, isText := value.(string); isText {
			s = s.OneOf[0]
		} else {
			s = s.OneOf[1]
		}
	}
	if s != nil && s.Ref != "" {
		s = d.Components.Schemas[path.Base(s.Ref)]
	}
	if s == nil {
		t.Errorf("%s is not described", at)
		return
	}
	if s.Type == nil {
		return
	}
	kind := "null"
	switch value := value.(type) {
	case bool:
		kind = "boolean"
	case string:
		if kind = "string"; s.Enum != nil && !slices.Contains(s.Enum, value) {
			t.Errorf("%s is %q, which is not in %q", at, value, s.Enum)
		}
	case float64:
		if kind = "number"; s.Type == "integer" && value == math.Trunc(value) {
			kind = "integer"
		}
	case []any:
		kind = "array"
		for _, item := range value {
			d.check(t, at+"[]", s.Items, item)
		}
	case map[string]any:
		kind = "object"
		for name, field := range value {
			described := s.Properties[name]
			if described == nil {
				described = s.AdditionalProperties
			}
			d.check(t, at+"."+name, described, field)
		}
		for _, name := range s.Required {
			if _, found := value[name]; !found {
				t.Errorf("%s lacks %s", at, name)
			}
		}
	}
	if !strings.Contains(fmt.Sprint(s.Type), kind) {
		t.Errorf("%s is of the type %s, and described as %v", at, kind, s.Type)
	}
}

// With [TestEveryRouteHasAnExample], this holds the document and the router to each other.
func TestOpenAPIDescribesWhatTheRoutesDo(t *testing.T) {
	t.Parallel()
	w := startBusy(t)
	d := decode[document](t, w.Do(t, "GET /v1/openapi.json", "").Want(200))
	played := map[*operation]bool{}
	for _, e := range examples {
		template, op := d.find(e)
		if played[op] = true; op == nil {
			t.Errorf("%s is not described", e.line)
			continue
		}
		var tokens []string
		for _, scheme := range op.Security {
			tokens = slices.AppendSeq(tokens, maps.Keys(scheme))
		}
		if described := strings.ReplaceAll(strings.Join(tokens, " "), "Token", ""); described != e.tokens {
			t.Errorf("%s takes the tokens %q, and is described with %q", e.line, e.tokens, described)
		}
		holes := placeholder.FindAllString(template, -1)
		if names := d.parameters(op, "path"); len(names) != len(holes) ||
			slices.ContainsFunc(names, func(name string) bool { return !slices.Contains(holes, "{"+name+"}") }) {
			t.Errorf("%s has the path parameters %q", template, names)
		}
		checkQuery(t, w, e, d.parameters(op, "query"))

		response := w.play(t, e)
		described, found := op.Responses[strconv.Itoa(response.Status)]
		switch body := described.Content["application/json"].Schema; {
		case response.Status != e.status || (!found && e.status < 400):
			t.Errorf("%s: got %d %.200q, want %d and a description of it", e.line, response.Status, response.Body, e.status)
		case response.Header.Get("Content-Type") == "application/problem+json" && response.Body != "":
			d.check(t, e.line, &schema{Ref: "Problem"}, decode[any](t, response))
		case body != nil:
			d.check(t, e.line, body, decode[any](t, response))
		}
	}
	for template, operations := range d.Paths {
		for method, op := range operations {
			if !played[op] {
				t.Errorf("%s %s is described, and no route's example matches it", method, template)
			}
		}
	}
}

// checkQuery has a route name its parameters, which it does in refusing one that it does not know.
func checkQuery(t *testing.T, w busy, e example, described []string) {
	t.Helper()
	method, used := e.route()
	if !strings.HasPrefix(used, "/v1/") || used == "/v1/openapi.json" || e.line == "GET /v1/savepoint" {
		return
	}
	_, known, _ := strings.Cut(w.play(t, example{line: method + " " + used + "?unknown=1"}).Want(400).Body, "this route takes ")
	known, _, _ = strings.Cut(known, ":")
	if names := slices.Sorted(slices.Values(strings.Split(known, ", "))); !slices.Equal(names, described) && (known != "none" || described != nil) {
		t.Errorf("%s takes %q, and is described with %q", e.line, names, described)
	}
}

// The examples' answers leave out optional fields and connectors. The types that are written have them all.
func TestOpenAPIHasTheFieldsOfTheClientsTypes(t *testing.T) {
	t.Parallel()
	d := decode[document](t, workertest.Start(t).Do(t, "GET /v1/openapi.json", ""))
	for _, answer := range []any{
		client.Mailbox{}, client.Timer{}, client.Failing{}, client.Paused{}, client.DeadLetter{}, client.Task{}, client.Status{},
		client.Stats{}, client.WorkerStats{}, client.FunctionStats{}, client.ConnectorStats{}, client.Module{}, client.Invocation{}, client.Wait{},
		client.HistoryEntry{}, client.StateChange{}, client.SentMessage{}, client.CutValue{}, client.Found{}, client.Sent{}, client.Backup{},
	} {
		var all, required []string
		kind := reflect.TypeOf(answer)
		for _, field := range reflect.VisibleFields(kind) {
			if name, _, optional := strings.Cut(field.Tag.Get("json"), ","); name != "" {
				if all = append(all, name); !optional {
					required = append(required, name)
				}
			}
		}
		s := d.Components.Schemas[kind.Name()]
		if slices.Sort(all); !slices.Equal(all, slices.Sorted(maps.Keys(s.Properties))) || !slices.Equal(required, s.Required) {
			t.Errorf("%s has %q and always %q, unlike its schema", kind.Name(), all, required)
		}
	}
}
