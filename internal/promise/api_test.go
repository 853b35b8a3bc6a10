package promise

import (
	"fmt"
	"go/constant"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/statefun-go/statefun/"

// public has the packages that the docs tell users to import.
var public = []string{module + "protocol", module + "sdk/client", module + "sdk/statefun", module + "sdk/statefuntest"}

func TestGoAPIOnlyGrows(t *testing.T) {
	listing, err := exec.CommandContext(t.Context(), "go", append([]string{"list", "-export", "-f", "{{.ImportPath}} {{.Export}}"}, public...)...).Output()
	if err != nil {
		t.Fatal(err)
	}
	compiled := map[string]string{}
	for line := range strings.Lines(string(listing)) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		compiled[path] = file
	}
	packages := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(compiled[path]) })
	var facts []string
	for _, path := range public {
		loaded, err := packages.Import(path)
		if err != nil {
			t.Fatal(err)
		}
		for _, name := range loaded.Scope().Names() {
			if object := loaded.Scope().Lookup(name); object.Exported() {
				for _, fact := range describe(object) {
					facts = append(facts, loaded.Name()+"."+name+fact)
				}
			}
		}
	}
	generated := func(fact string) bool { return strings.Contains(fact, "pb.") }
	Keep(t, "testdata/go-api.txt", slices.DeleteFunc(facts, generated))
}

// describe lists what a program may rely on, so that a compatible change only adds to the list.
func describe(object types.Object) []string {
	switch object := object.(type) {
	case *types.Const:
		if object.Val().Kind() == constant.String {
			return []string{": const " + object.Val().ExactString()}
		}
		return []string{": const " + spell(object.Type())}
	case *types.Func:
		return describeFunc("", object.Signature())
	case *types.TypeName:
		return describeType(object.Type())
	default:
		return []string{": var " + spell(object.Type())}
	}
}

func describeType(t types.Type) []string {
	facts := []string{": type"}
	switch underlying := t.Underlying().(type) {
	case *types.Struct:
		for i := range underlying.NumFields() {
			if field := underlying.Field(i); field.Exported() {
				fact := fmt.Sprintf(".%s: field %s", field.Name(), spell(field.Type()))
				if name, _, _ := strings.Cut(reflect.StructTag(underlying.Tag(i)).Get("json"), ","); name != "" {
					fact += ", in JSON " + name
				}
				facts = append(facts, fact)
			}
		}
	case *types.Interface:
		// One more method would break every implementation outside, unless there can be none.
		if !slices.ContainsFunc(slices.Collect(underlying.Methods()), func(method *types.Func) bool { return !method.Exported() }) {
			facts = append(facts, fmt.Sprintf(": has %d methods", underlying.NumMethods()))
		}
	default:
		facts = append(facts, ": is "+spell(underlying))
	}
	ofValue := types.NewMethodSet(t)
	for method := range ofValue.Methods() {
		facts = append(facts, describeMethod(method, "")...)
	}
	for method := range types.NewMethodSet(types.NewPointer(t)).Methods() {
		if ofValue.Lookup(method.Obj().Pkg(), method.Obj().Name()) == nil {
			facts = append(facts, describeMethod(method, ", on a pointer")...)
		}
	}
	return facts
}

func describeMethod(method *types.Selection, receiver string) []string {
	if !method.Obj().Exported() {
		return nil
	}
	facts := describeFunc("."+method.Obj().Name(), method.Type().(*types.Signature))
	facts[0] += receiver
	return facts
}

// describeFunc gives a variadic parameter a fact of its own, so that a function may gain options. It leaves out the
// names of parameters, which are free to change.
func describeFunc(name string, signature *types.Signature) []string {
	list := func(tuple *types.Tuple) (spelt []string) {
		for item := range tuple.Variables() {
			spelt = append(spelt, spell(item.Type()))
		}
		return spelt
	}
	var constraints strings.Builder
	for parameter := range signature.TypeParams().TypeParams() {
		fmt.Fprintf(&constraints, "[%s %s]", spell(parameter), spell(parameter.Constraint()))
	}
	parameters, options := list(signature.Params()), []string(nil)
	if last := len(parameters) - 1; signature.Variadic() {
		parameters, options = parameters[:last], []string{name + ": also takes ..." + strings.TrimPrefix(parameters[last], "[]")}
	}
	fact := fmt.Sprintf("%s: func%s(%s) (%s)", name, constraints.String(), strings.Join(parameters, ", "), strings.Join(list(signature.Results()), ", "))
	return append([]string{fact}, options...)
}

func spell(t types.Type) string { return types.TypeString(t, (*types.Package).Name) }
