package worker

import (
	"context"
	"fmt"

	"github.com/statefun-go/statefun/dispatcher"
	"github.com/statefun-go/statefun/internal/api"
	"github.com/statefun-go/statefun/internal/connector"
	"github.com/statefun-go/statefun/internal/connector/runner"
	"github.com/statefun-go/statefun/internal/telemetry"
	"github.com/statefun-go/statefun/protocol"
)

func (w *worker) Connectors() (reports []connector.Report) {
	for _, c := range w.routes.Load().connectors {
		reports = append(reports, c.Report())
	}
	return reports
}

func (w *worker) Module() api.ModuleInfo {
	routes := w.routes.Load()
	info := api.ModuleInfo{LoadedAt: routes.loadedAt}
	if reason := w.refusal.Load(); reason != nil {
		info.ReloadError = *reason
	}
	for _, endpoint := range routes.module.Endpoints {
		info.Functions = append(info.Functions, endpoint.Functions)
	}
	for _, agent := range routes.module.Agents {
		info.Agents = append(info.Agents, agent.Function)
	}
	return info
}

func (w *worker) figures() telemetry.Figures {
	return telemetry.Figures{
		App: w.App, Version: w.Version, MemoryBudget: w.MemoryBudget,
		Stats: w.dispatcher.Stats(), Workers: w.dispatcher.Workers(), Partitions: w.dispatcher.Partitions(), Connectors: w.Connectors(),
		Ready: w.dispatcher.Ready() == nil, ModuleLoadedAt: w.routes.Load().loadedAt, ModuleRefused: w.refusal.Load() != nil,
		CertificateExpiry: w.certificate.expiry(), Holds: w.dispatcher.KnownHolds(), OpenStreams: w.openStreams.Load(),
		Backups: w.Backups(context.Background()),
	}
}

type overwriter interface {
	Overwrite(ctx context.Context, app connector.App, partition string) error
}

func (w *worker) Overwrite(ctx context.Context, egress protocol.TypeName, partition string) error {
	for _, c := range w.routes.Load().connectors {
		if table, ok := c.Connector.(overwriter); ok && c.Report().ID == egress {
			return runner.Translate(table.Overwrite(ctx, c.App(w.dispatcher), partition))
		}
	}
	return fmt.Errorf("%w: the module has no table egress %s: give the id of one", dispatcher.ErrNotFound, egress)
}
