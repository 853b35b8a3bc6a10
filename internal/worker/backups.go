package worker

import (
	"context"
	"fmt"

	"github.com/statefun-go/statefun/internal/backup/archive"
	"github.com/statefun-go/statefun/internal/connector/runner"
	"github.com/statefun-go/statefun/internal/place"
)

func (c *Config) validateBackups() error {
	if c.BackupTo == "" {
		return nil
	}
	switch _, err := place.Clean(c.BackupTo); {
	case err != nil:
		return fmt.Errorf("--backup-to cannot be used: %w", err)
	case c.BackupEvery <= 0:
		return fmt.Errorf("--backup-every is %v: choose more than zero, such as 1h", c.BackupEvery)
	case c.BackupKeep < 1:
		return fmt.Errorf("--backup-keep is %d: choose 1 or more, such as 24", c.BackupKeep)
	}
	return nil
}

func (w *worker) startBackups(ctx context.Context) (err error) {
	if w.BackupTo == "" {
		return nil
	}
	config := archive.Config{Place: w.BackupTo, Every: w.BackupEvery, Keep: w.BackupKeep, App: w.App, StoreID: w.backend.StoreID}
	if w.backups, err = archive.NewSchedule(config, w.dispatcher); err != nil {
		return err
	}
	w.ownConnectors = []*instance{{Runner: runner.New(w.backups)}}
	w.startConnectors(ctx, w.ownConnectors)
	return nil
}

func (w *worker) Backups(ctx context.Context) *archive.Report {
	if w.backups == nil {
		return nil
	}
	return new(w.backups.Report(ctx))
}
