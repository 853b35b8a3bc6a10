package promise

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

// complaints collects the errors of a test.
type complaints struct {
	testing.TB
	text string
}

func (c *complaints) Errorf(format string, args ...any) { c.text += fmt.Sprintf(format, args...) }

func TestAFactIsTakenBackOnlyWithAnUpgradeStep(t *testing.T) {
	const (
		before = "run --old: takes a value\nstay\n"
		top    = "# Changelog\n\n## Unreleased\n\n"
		step   = "- `run\n  --old` is gone.\n  **Upgrade:** leave it out.\n"
	)
	same, more, fewer := []string{"stay", "run --old: takes a value"}, []string{"stay", "run --old: takes a value", "new"}, []string{"stay"}
	for name, c := range map[string]struct {
		facts                             []string
		mode, changelog, complaint, after string
	}{
		"no change":               {same, "check", top, "", before},
		"addition":                {more, "", top, "", before},
		"addition, checked":       {more, "check", top, "run make promise", before},
		"addition, written":       {more, "write", top, "", "new\n" + before},
		"break":                   {fewer, "", top, "Put them back", before},
		"break, written":          {fewer, "write", top, "Put them back", before},
		"entry with no step":      {fewer, "", top + "- `run --old` is gone. **Upgrade:**\n", "Put them back", before},
		"step of another entry":   {fewer, "", top + "- `run --old` is gone.\n- `run --older` is gone. Upgrade: leave it out.\n", "Put them back", before},
		"step of an old release":  {fewer, "", top + "## v1\n\n" + step, "Put them back", before},
		"break with step":         {fewer, "", top + step, "", before},
		"break with step, check":  {fewer, "check", top + step, "run make promise", before},
		"break with step, write":  {fewer, "write", top + step, "", "stay\n"},
		"a second break, no step": {nil, "write", top + step, "Put them back", before},
	} {
		t.Run(name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			t.Setenv("PROMISES", c.mode)
			for path, text := range map[string]string{"go.mod": "", "CHANGELOG.md": c.changelog, "facts.txt": before} {
				if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
					t.Fatal(err)
				}
			}
			got := &complaints{TB: t}
			Keep(got, "facts.txt", c.facts)
			if !strings.Contains(got.text, c.complaint) || (got.text == "") != (c.complaint == "") {
				t.Errorf("the complaint is %q, want one with %q", got.text, c.complaint)
			}
			if after := read(t, "facts.txt"); after != c.after {
				t.Errorf("the list is now %q, want %q", after, c.after)
			}
		})
	}
}
