package redistest

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

const (
	clusterMasters = 3
	slotCount      = 16384
)

// Cluster is three masters with a third of the slots each. Its methods are for the test's own goroutine.
type Cluster struct {
	// Nodes are the masters, and then any replicas.
	Nodes []*Server

	t testing.TB
}

// StartCluster returns once every node knows the others' slots and serves its own, which Redis delays for two seconds.
func StartCluster(t testing.TB, extraArgs ...string) *Cluster {
	t.Helper()
	return startCluster(t, nil, extraArgs)
}

func startCluster(t testing.TB, certificates *Certificates, args []string) *Cluster {
	t.Helper()
	c := &Cluster{t: t}
	for i := range clusterMasters {
		node := start(t, clusterNode, certificates, args)
		node.Do("CLUSTER", "SET-CONFIG-EPOCH", i+1)
		node.Do("CLUSTER", "ADDSLOTSRANGE", i*slotCount/clusterMasters, (i+1)*slotCount/clusterMasters-1)
		c.join(node)
	}
	// Without cluster-require-full-coverage, a node's state is "ok" even before it has heard from the others.
	c.awaitAll(fmt.Sprint("cluster_slots_ok:", slotCount), "CLUSTER", "INFO")
	c.awaitAll("cluster_state:ok", "CLUSTER", "INFO")
	return c
}

func (c *Cluster) join(node *Server) {
	c.t.Helper()
	for _, other := range c.Nodes {
		node.Do("CLUSTER", "MEET", host, portOf(other.Addr), other.busPort)
	}
	c.Nodes = append(c.Nodes, node)
}

func (c *Cluster) running() []*Server {
	return slices.DeleteFunc(slices.Clone(c.Nodes), func(node *Server) bool { return node.process == nil })
}

func (c *Cluster) awaitAll(text string, args ...any) {
	c.t.Helper()
	for _, node := range c.running() {
		await(c.t, fmt.Sprint(args, " says ", text), func() bool { return node.says(text, args...) })
	}
}

// URL returns the redis+cluster:// URL.
func (c *Cluster) URL() string {
	return c.Nodes[0].certificates.url("+cluster", addresses(c.Nodes[:clusterMasters]))
}

// MasterOf returns the node that serves a key, waiting if it is down for a replica to take over.
func (c *Cluster) MasterOf(key string) (master *Server) {
	c.t.Helper()
	await(c.t, "a node serves "+key, func() bool {
		for _, master = range c.running() {
			if err := master.try("EXISTS", key).Err(); err == nil || strings.HasPrefix(err.Error(), "ASK ") {
				return true
			}
		}
		return false
	})
	return master
}

// AddReplica starts a replica, and returns once it could take over from the master.
func (c *Cluster) AddReplica(master *Server) *Server {
	c.t.Helper()
	replica := start(c.t, clusterNode, master.certificates, master.args)
	c.join(replica)
	id := master.nodeID()
	await(c.t, "the replica knows its master", func() bool { return replica.says("OK", "CLUSTER", "REPLICATE", id) })
	c.awaitAll(replica.nodeID(), "CLUSTER", "REPLICAS", id)
	await(c.t, "the replica is in step", func() bool {
		return replica.says("master_link_status:up", "INFO") && !replica.says("slave_repl_offset:0\r", "INFO") &&
			master.says("state=online", "INFO")
	})
	return replica
}

func (s *Server) nodeID() string {
	s.t.Helper()
	return fmt.Sprint(s.Do("CLUSTER", "MYID").Val())
}

// Migration is a slot on its way from one master to another.
type Migration struct {
	From, To *Server

	cluster *Cluster
	slot    any
}

// Migrate begins to move a key's slot to another master. No key has moved yet.
func (c *Cluster) Migrate(key string) *Migration {
	c.t.Helper()
	from := c.MasterOf(key)
	to := c.Nodes[(slices.Index(c.Nodes, from)+1)%clusterMasters]
	m := &Migration{From: from, To: to, cluster: c, slot: from.Do("CLUSTER", "KEYSLOT", key).Val()}
	to.Do("CLUSTER", "SETSLOT", m.slot, "IMPORTING", from.nodeID())
	from.Do("CLUSTER", "SETSLOT", m.slot, "MIGRATING", to.nodeID())
	return m
}

// Move moves up to so many of the slot's keys.
func (m *Migration) Move(count int) {
	m.cluster.t.Helper()
	keys, err := m.From.Do("CLUSTER", "GETKEYSINSLOT", m.slot, count).Slice()
	m.From.must(err)
	if len(keys) > 0 {
		m.From.Do(append([]any{"MIGRATE", host, portOf(m.To.Addr), "", 0, startTimeout.Milliseconds(), "KEYS"}, keys...)...)
	}
}

// Finish moves the keys that are left, and gives the slot to its new master.
func (m *Migration) Finish() {
	m.cluster.t.Helper()
	const everyKey = 1 << 20
	m.Move(everyKey)
	for _, node := range []*Server{m.To, m.From} {
		node.Do("CLUSTER", "SETSLOT", m.slot, "NODE", m.To.nodeID())
	}
}
