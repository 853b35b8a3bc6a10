package main

import (
	"context"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"strings"
)

// tuneCollector lets a small heap grow further between collections than Go would, and holds a large one to what the
// memory budget implies, until ctx ends. GOGC or GOMEMLIMIT in the environment leaves it all to the user.
func tuneCollector(ctx context.Context, environment []string, memoryBudget int64) {
	if slices.ContainsFunc(environment, func(variable string) bool {
		return strings.HasPrefix(variable, "GOGC=") || strings.HasPrefix(variable, "GOMEMLIMIT=")
	}) {
		return
	}
	const headroom = 112 << 20
	debug.SetMemoryLimit(2*min(memoryBudget, 1<<60) + headroom)
	paceCollector(ctx, memoryBudget)
}

// paceCollector sets how far the heap may grow, now and after each collection.
func paceCollector(ctx context.Context, memoryBudget int64) {
	if ctx.Err() != nil {
		return
	}
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}, {Name: "/gc/gogc:percent"}}
	metrics.Read(samples)
	live, current := samples[0].Value.Uint64()+samples[1].Value.Uint64(), samples[2].Value.Uint64()
	// Setting it stops the world for a moment.
	if percent := growthPercent(int64(live), memoryBudget); uint64(percent) != current {
		debug.SetGCPercent(percent)
	}
	runtime.AddCleanup(new(*byte), func(budget int64) { paceCollector(ctx, budget) }, memoryBudget)
}

// growthPercent lets garbage take the heap and the stacks to half the budget and 64 MiB, which by default leaves the whole process within the budget.
// It is never under Go's own 100.
func growthPercent(liveBytes, memoryBudget int64) int {
	const step, least, most = 25, 100, 400
	room := memoryBudget/2 + 64<<20 - liveBytes
	return step * int(min(max(room/(liveBytes*step/100+1), least/step), most/step))
}
