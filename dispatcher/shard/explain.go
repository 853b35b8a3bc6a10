package shard

import (
	"cmp"
	"fmt"

	"github.com/statefun-go/statefun/dispatcher/call"
	"github.com/statefun-go/statefun/protocol"
)

// functions is the driver as [partition.Functions].
type functions struct{ driver *Driver }

func (fs functions) Declared(name protocol.TypeName) call.Declarations {
	if f := fs.driver.knownFunction(name); f != nil {
		return f.declared
	}
	return nil
}

func (fs functions) EndpointError(name protocol.TypeName) string {
	f := fs.driver.functions[name]
	switch {
	case f == nil:
		return ""
	case f.unavailable():
		return cmp.Or(f.breaker.reason, f.endpoint.breaker.reason)
	}
	return f.breaker.reason
}

func (fs functions) WaitingFor(number int, name protocol.TypeName) string {
	d := fs.driver
	o, f := d.Ownership(number), d.functions[name]
	switch {
	case o.shard.condition.Overgrown:
		return "room in Redis, which is over its maxmemory: raise that, or purge a backlog"
	case o.phase != serving:
		return "its partition to move to another worker"
	case d.worker.Routes.Agents[name] != nil:
		return d.agent(name).waitingFor(d)
	case f == nil:
		return "its turn"
	}
	found, _ := d.functionObstacle(f)
	if f.unavailable() {
		found = outage
	}
	switch found = cmp.Or(found, d.endpointObstacle(f.endpoint)); {
	case found == outage:
		return "its endpoint, which is unavailable: " + fs.EndpointError(name)
	case found == throttled:
		limit, _ := f.breaker.limit(d.now)
		return fmt.Sprintf("one of the %d calls that its function gets at once for now, because it has turned calls away", limit)
	case found == discovery:
		return "its function's first reply"
	case found == backpressure:
		return f.queue.Slowness()
	case found == concurrency:
		return fmt.Sprintf("one of the %d calls that its endpoint's maxConcurrency allows", f.endpoint.MaxConcurrency)
	case found == descriptors:
		return "a connection, of which the limit on open files allows no more: raise ulimit -n"
	case found == callRate:
		return "its turn under its endpoint's rateLimit"
	case found == messageRate:
		return "its turn under its endpoint's messageRateLimit"
	case !o.Admits(Heavy) || f.endpoint.unsentOf(o.shard).calls >= d.maxUnsent(f.endpoint):
		return "storage to catch up"
	case len(f.oversized) > 0:
		return "memory, which its function's calls in flight have used: raise --memory-budget, or keep less state"
	case len(f.endpoint.trials.waiting) > 0:
		return "its turn among the messages that are tried one at a time, because connections have broken during their calls"
	}
	return "its turn"
}
