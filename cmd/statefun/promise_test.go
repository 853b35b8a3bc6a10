package main

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/statefun-go/statefun/internal/promise"
)

func TestCommandsAndFlagsOnlyGrow(t *testing.T) {
	var facts []string
	var describe func(*cobra.Command)
	describe = func(command *cobra.Command) {
		facts = append(facts, command.CommandPath())
		note := func(flag *pflag.Flag) {
			name := command.CommandPath() + " --" + flag.Name
			facts = append(facts, name)
			if flag.Shorthand != "" {
				facts = append(facts, name+": is also -"+flag.Shorthand)
			}
			// A default that is a text says where something is, or what it is. Sizes, counts and times are tuning.
			if strings.HasPrefix(flag.Value.Type(), "string") && flag.DefValue != "" && flag.DefValue != "[]" {
				facts = append(facts, name+": defaults to "+flag.DefValue)
			}
		}
		command.LocalFlags().VisitAll(note)
		command.InheritedFlags().VisitAll(note)
		for _, child := range command.Commands() {
			describe(child)
		}
	}
	describe(rootCommand(process{}))
	promise.Keep(t, "testdata/commands.txt", facts)
}
