package archive

import (
	"testing"
	"time"
)

func TestABackupIsOverdueAfterTwoIntervals(t *testing.T) {
	t.Parallel()
	now := time.Now()
	for newest, want := range map[time.Time]bool{{}: false, now.Add(-2 * time.Hour): false, now.Add(-3 * time.Hour): true, now.Add(time.Hour): false} {
		if got := (Report{Every: time.Hour, Newest: newest}).overdue(); got != want {
			t.Errorf("a backup of %v is overdue: %v", newest, got)
		}
	}
}
