package module

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// moduleBlock matches a Markdown block that holds whole documents of a module.
var moduleBlock = regexp.MustCompile("(?s)```yaml\n((?:kind: io\\.statefun|version: \"3).*?)```")

func TestTheProjectsOwnModulesLoadCleanly(t *testing.T) {
	t.Parallel()
	for _, pattern := range []string{"module.yaml.example", "examples/*/module.yaml", "deploy/*/module.yaml", "docs/*.md"} {
		paths, _ := filepath.Glob("../../" + pattern)
		var texts []string
		for _, path := range paths {
			text := readText(t, path)
			if !strings.HasSuffix(path, ".md") {
				texts = append(texts, text)
			}
			for _, block := range moduleBlock.FindAllStringSubmatch(text, -1) {
				texts = append(texts, block[1])
			}
		}
		if texts == nil {
			t.Errorf("%s has no module", pattern)
		}
		for _, text := range texts {
			if !strings.Contains(text, "urlPathTemplate") {
				text += "---\n" + minimal
			}
			if module, err := loadText(text); err != nil {
				t.Errorf("%v, in:\n%s", err, text)
			} else if module.Warnings != nil {
				t.Errorf("%v, in:\n%s", Errors(module.Warnings), text)
			}
		}
	}
}
