package statefuntest

import (
	"fmt"
	"os"

	"github.com/statefun-go/statefun/internal/module"
)

// WithModule declares the agents and egresses of a module, read from its files or folders as a worker reads them. Nothing
// else of it is used, and no connection is opened. Its variables come from the environment, so set any that have no
// default with [testing.T.Setenv].
func WithModule(paths ...string) Option {
	return Option{func(s *settings) error {
		loaded, err := module.Load(paths, os.LookupEnv)
		if err != nil {
			return fmt.Errorf("WithModule: %w", err)
		}
		for _, agent := range loaded.Agents {
			if s.agents[agent.Function] != nil {
				return fmt.Errorf("WithModule: the agent %q is declared twice: leave out its WithAgent", agent.Function)
			}
			s.agents[agent.Function] = &agent.Settings
		}
		s.egresses = append(s.egresses, loaded.EgressIDs()...)
		return nil
	}}
}
