package state

import "slices"

// rowOverhead estimates what a cached row costs beyond its key and value.
const rowOverhead = 160

// Usage is shared by the caches that are written together. It has the memory that they hold, in bytes, and lists those that
// have work, so that nothing need visit the others.
type Usage struct {
	// Clean rows can be evicted. Changed ones stay until they are materialized.
	Clean, Changed int64
	// Unsealed is what the next records will hold, roughly. It is zero only when they would be empty.
	Unsealed int64

	unsealed, loading []int
}

// TakeUnsealed returns, in order, the partitions whose caches are not [Cache.Sealed]. The caller must seal them all.
func (u *Usage) TakeUnsealed() []int {
	taken := u.unsealed
	u.unsealed = nil
	slices.Sort(taken)
	return taken
}

// TakeLoading returns the partitions whose caches have come to have a [Cache.Query]. It is valid until one more does.
func (u *Usage) TakeLoading() []int {
	taken := u.loading
	u.loading = u.loading[:0]
	return taken
}

func (u *Usage) add(other Usage, sign int64) {
	u.Clean += sign * other.Clean
	u.Changed += sign * other.Changed
	u.Unsealed += sign * other.Unsealed
}

// Cache is one partition's rows: the changes that the store lacks, and what was recently read from it.
//
// It does no I/O and is not safe for concurrent use. A read that misses is noted for the next [Cache.Query].
// A key's first byte names its table. Values are never modified, so they may be shared and kept.
type Cache struct {
	partition int
	position  Position
	usage     *Usage
	rows      map[string]*row

	clean        rowList // most recently used first
	cleanBytes   int64
	changed      [256]*changedRows // by table
	changedBytes int64

	unsealed      []*row
	unsealedBytes int64
	frozen        []*row

	loads loads
	// Watched says that someone is copying rows and following the records. They may have seen a row that
	// is put and deleted between two records, so the delete must be in one.
	Watched bool
}

type row struct {
	key   string
	value []byte
	links
	// used is the load round in which the row was last read.
	used uint32

	exists bool
	// stored says that the store may hold the key, so deleting the row must reach it.
	stored bool
	// remember keeps the row's absence cached, because someone asked for it.
	remember bool
	// unsealed rows changed since the last record, dirty ones since the last freeze. Frozen ones are
	// being materialized. A row that is none of these is clean.
	unsealed, dirty, frozen bool
	// absentWhenSealed lets a put and a delete between two records cancel.
	absentWhenSealed bool
	// sorted says that the row is in its table's ordered index.
	sorted bool
	// cold rows leave the cache once they are stored.
	cold bool
	// dropped tells a Ref that the row has left the cache.
	dropped bool
}

func (r *row) size() int64   { return int64(len(r.key) + cap(r.value) + rowOverhead) }
func (r *row) isClean() bool { return !r.unsealed && !r.dirty && !r.frozen }

// NewCache returns the empty cache of a partition whose store is at position.
func NewCache(partition int, position Position, usage *Usage) *Cache {
	cache := &Cache{partition: partition, position: position, usage: usage, rows: map[string]*row{}}
	cache.clean.init()
	return cache
}

// Join moves the cache's bytes to another account.
func (c *Cache) Join(usage *Usage) {
	own := Usage{Clean: c.cleanBytes, Changed: c.changedBytes, Unsealed: c.unsealedBytes}
	isOwn := func(partition int) bool { return partition == c.partition }
	c.usage.add(own, -1)
	c.usage.unsealed, c.usage.loading = slices.DeleteFunc(c.usage.unsealed, isOwn), slices.DeleteFunc(c.usage.loading, isOwn)
	c.usage = usage
	if c.usage.add(own, 1); !c.Sealed() {
		usage.unsealed = append(usage.unsealed, c.partition)
	}
	usage.loading = append(usage.loading, c.partition)
}

// Sealed reports whether the last record holds every change.
func (c *Cache) Sealed() bool { return c.unsealedBytes == 0 }

// Changed reports whether any row may differ from the store.
func (c *Cache) Changed() bool { return c.changedBytes > 0 }

// Position returns the position after the last record sealed or replayed.
func (c *Cache) Position() Position { return c.position }

// Ref is a key that remembers its row, for as long as that is cached. It saves a lookup at each use.
type Ref struct {
	Key string
	// Recurs keeps the row's place after it is deleted, since it will soon be back.
	Recurs bool
	row    *row
}

func (c *Cache) resolve(ref *Ref) *row {
	if ref.row == nil || ref.row.dropped {
		ref.row = c.rows[ref.Key]
	}
	return ref.row
}

// Get returns a row, if the cache knows whether it exists. If not, it asks for the row to be loaded.
func (c *Cache) Get(key string) (found Row, known bool) { return c.GetAt(&Ref{Key: key}) }

// Put sets a row, whether or not it exists.
func (c *Cache) Put(key string, value []byte) { c.PutAt(&Ref{Key: key}, value) }

// Insert sets a row that the caller knows not to exist. If it is deleted before the next
// materialization, the store never hears of it.
func (c *Cache) Insert(key string, value []byte) { c.InsertAt(&Ref{Key: key}, value) }

// InsertCold is [Cache.Insert] for a row that is unlikely to be read, and so should take no other's place.
func (c *Cache) InsertCold(key string, value []byte) {
	ref := Ref{Key: key}
	c.InsertAt(&ref, value)
	ref.row.cold = true
}

// Delete removes a row, whether or not it exists.
func (c *Cache) Delete(key string) { c.DeleteAt(&Ref{Key: key}) }

// GetAt is [Cache.Get].
func (c *Cache) GetAt(ref *Ref) (found Row, known bool) {
	r := c.resolve(ref)
	if r == nil {
		c.noteLoad()
		c.loads.want(ref.Key)
		return Row{}, false
	}
	r.used = c.loads.round
	if r.isClean() {
		r.unlink()
		c.clean.pushFront(r)
	}
	return Row{Value: r.value, Found: r.exists}, true
}

// PutAt is [Cache.Put].
func (c *Cache) PutAt(ref *Ref, value []byte) { c.change(ref, Change{Value: value}, true) }

// InsertAt is [Cache.Insert].
func (c *Cache) InsertAt(ref *Ref, value []byte) { c.change(ref, Change{Value: value}, false) }

// DeleteAt is [Cache.Delete].
func (c *Cache) DeleteAt(ref *Ref) { c.change(ref, Change{Delete: true}, true) }

// Reserve counts bytes that the partition holds elsewhere, and will put before the next [Cache.Seal]. It may take
// some of them back, but not all.
func (c *Cache) Reserve(bytes int) {
	if c.unsealedBytes == 0 && bytes > 0 {
		c.usage.unsealed = append(c.usage.unsealed, c.partition)
	}
	c.unsealedBytes += int64(bytes)
	c.usage.Unsealed += int64(bytes)
}

func (c *Cache) change(ref *Ref, change Change, mayExist bool) {
	r := c.resolve(ref)
	if r != nil && !r.exists && change.Delete {
		return
	}
	r = c.openForChange(r, ref.Key, mayExist)
	ref.row, r.remember = r, r.remember || ref.Recurs
	if r.unsealed {
		c.Reserve(len(change.Value) - len(r.value))
	} else {
		r.unsealed, r.absentWhenSealed = true, !r.exists
		c.unsealed = append(c.unsealed, r)
		c.Reserve(len(ref.Key) + len(change.Value))
	}
	c.set(r, change)
}

// openForChange returns the key's row, listed among the changed ones. r is its cached row, if any.
func (c *Cache) openForChange(r *row, key string, mayExist bool) *row {
	switch {
	case r == nil:
		r = &row{key: key, exists: mayExist, stored: mayExist}
		c.rows[key] = r
	case r.isClean():
		c.unlinkClean(r)
	default:
		return r
	}
	c.changedIn(key[0]).add(r)
	c.countChanged(r.size())
	return r
}

func (c *Cache) set(r *row, change Change) {
	c.countChanged(int64(cap(change.Value) - cap(r.value)))
	r.value, r.exists = change.Value, !change.Delete
	r.dirty = r.exists || r.stored
}

// settle moves a changed row among the clean ones, once neither the log nor the store is owed anything.
func (c *Cache) settle(r *row) {
	if !r.isClean() {
		return
	}
	c.changedIn(r.key[0]).remove(r)
	c.countChanged(-r.size())
	if (r.exists && !r.cold) || r.remember {
		c.linkClean(r)
	} else {
		c.drop(r)
	}
}

func (c *Cache) drop(r *row) {
	delete(c.rows, r.key)
	r.dropped, r.value = true, nil
}

func (c *Cache) countChanged(bytes int64) {
	c.changedBytes += bytes
	c.usage.Changed += bytes
}

func (c *Cache) linkClean(r *row) {
	c.clean.pushFront(r)
	c.cleanBytes += r.size()
	c.usage.Clean += r.size()
}

func (c *Cache) unlinkClean(r *row) {
	r.unlink()
	c.cleanBytes -= r.size()
	c.usage.Clean -= r.size()
}

// Evict drops the least recently used clean rows, and keeps a share of their bytes. While loads are under
// way it spares rows read since the last one returned: their readers are waiting for more rows, and would
// otherwise never hold all of them at once.
func (c *Cache) Evict(keep float64) {
	limit := int64(float64(c.cleanBytes) * keep)
	for r := c.clean.back(); r != nil && c.cleanBytes > limit; r = c.clean.back() {
		if r.used == c.loads.round && c.loads.busy() {
			return
		}
		c.unlinkClean(r)
		c.drop(r)
	}
}
