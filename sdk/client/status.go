package client

import (
	"context"
	"net/http"
	"time"
)

// Status describes the whole application.
type Status struct {
	Workers []Worker `json:"workers"`
	// Backlog counts the messages accepted and not yet applied, apart from Timers and Waiting.
	Backlog int64 `json:"backlog"`
	// Timers counts the delayed messages that are not yet due.
	Timers int64 `json:"timers"`
	// Failing counts the addresses that are being retried.
	Failing int64 `json:"failing"`
	// Paused counts addresses and function types.
	Paused      int64 `json:"paused"`
	DeadLetters int64 `json:"deadLetters"`
	// ChangelogBytes is how much of the changelog is not yet materialized.
	ChangelogBytes int64 `json:"changelogBytes"`
	// EgressBacklog counts the records that wait for their sinks.
	EgressBacklog int64 `json:"egressBacklog"`
	// Holds counts what [Client.Holds] lists. The other counts leave out the partitions that are held.
	Holds int64 `json:"holds"`
	// Waiting counts the addresses whose first message waits for a reply, a signal or a timer.
	Waiting int64 `json:"waiting"`
	// Backup is nil unless the worker runs with --backup-to.
	Backup *Backup `json:"backup,omitempty"`
}

// Backup is how an application's scheduled backups are doing.
type Backup struct {
	// Place is a directory or an s3:// URL.
	Place        string  `json:"place"`
	EverySeconds float64 `json:"everySeconds"`
	// Time is when the newest whole backup began, and AgeSeconds how long ago that is. They are zero and nil until there is one.
	Time       time.Time `json:"time,omitzero"`
	AgeSeconds *float64  `json:"ageSeconds,omitempty"`
	// Problem is why backups are not being taken or removed, or empty.
	Problem string `json:"problem,omitempty"`
}

// Worker is one process of the application, and the partitions that it owns.
type Worker struct {
	// Address is the "host:port" where other workers reach it.
	Address    string `json:"address"`
	Partitions []int  `json:"partitions"`
}

// Status returns the application's workers and counts.
func (c *Client) Status(ctx context.Context) (Status, error) {
	return decode[Status](ctx, c, newRequest(http.MethodGet, "/v1/status", http.StatusOK))
}
