package dispatcher

import (
	"context"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"

	"github.com/statefun-go/statefun/dispatcher/peerpb"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/state"
)

const (
	maxPageItems = 1000
	// maxPageBytes ends a page early, since a dead letter can be as large as any message.
	maxPageBytes = 8 << 20
	minScanKeys  = 64
)

// Page is part of a list. Next is the cursor of the rest, and empty on the last page.
type Page[Item any] struct {
	Items []Item
	Next  string
}

// listing is a list whose order is that of the keys under a prefix.
type listing[Item any] struct {
	prefix string
	// only, if set, has the partitions that can have such keys. No other is asked, so none can keep the list waiting.
	only []int
	// row, if set, says whether a key is listed, and which row describes it.
	row func(key string) (string, bool)
	// item decodes that row, and may still leave it out.
	item func(key string, value []byte) (Item, bool)
}

var errBadCursor = fmt.Errorf("%w: the cursor is not from this list: pass the value of \"next\" from its previous page", ErrInvalid)

func checkLimit(limit int) error {
	if limit < 1 || limit > maxPageItems {
		return fmt.Errorf("%w: a page cannot have %d items: ask for 1 to %d", ErrInvalid, limit, maxPageItems)
	}
	return nil
}

type placedKey struct {
	partition int
	key       string
}

func list[Item any](ctx context.Context, d *Dispatcher, after string, limit int, l listing[Item]) (page Page[Item], err error) {
	defer d.recoverDamageUnlocked(&err)
	if err := checkLimit(limit); err != nil {
		return page, err
	}
	span := rows.Prefixed(l.prefix, max(limit+1, minScanKeys))
	if after != "" {
		from, err := base64.RawURLEncoding.DecodeString(after)
		if err != nil || !strings.HasPrefix(string(from), l.prefix) {
			return page, errBadCursor
		}
		span.From = string(from)
	}
	bytes := 0
	for span.From != "" && page.Next == "" {
		var keys []placedKey
		if keys, span.From, err = d.scan(ctx, span, l.only...); err != nil {
			return page, err
		}
		for _, placed := range keys {
			item, size, err := l.load(ctx, d, placed)
			if err != nil {
				return page, err
			}
			if item == nil {
				continue
			}
			if len(page.Items) == limit || bytes >= maxPageBytes {
				page.Next = base64.RawURLEncoding.EncodeToString([]byte(placed.key))
				break
			}
			page.Items, bytes = append(page.Items, *item), bytes+size
		}
	}
	return page, nil
}

// load returns a key's item and the size of its row, or nil if the key is not listed.
func (l listing[Item]) load(ctx context.Context, d *Dispatcher, placed placedKey) (*Item, int, error) {
	var rowKey string
	if l.row != nil {
		var listed bool
		if rowKey, listed = l.row(placed.key); !listed {
			return nil, 0, nil
		}
	}
	var value []byte
	if rowKey != "" {
		row, err := d.query(ctx, &peerpb.Request{Partition: uint32(placed.partition), Operation: &peerpb.Request_Get{Get: []byte(rowKey)}})
		if err != nil || !row.GetFound() {
			return nil, 0, err
		}
		value = row.GetData()
	}
	if item, listed := l.item(placed.key, value); listed {
		return &item, len(value), nil
	}
	return nil, 0, nil
}

// scan merges a page from each of some partitions, or else of all, as far as all of them reach. next is empty at the end.
func (d *Dispatcher) scan(ctx context.Context, span state.Range, partitions ...int) (keys []placedKey, next string, err error) {
	if len(partitions) == 0 {
		partitions = d.everyPartition()
	}
	operation := &peerpb.Request_Scan{Scan: &peerpb.Scan{From: []byte(span.From), To: []byte(span.To), Limit: uint32(span.Limit)}}
	pages, err := askAll(partitions, func(number int) (*peerpb.Response, error) {
		return d.query(ctx, &peerpb.Request{Partition: uint32(number), Operation: operation})
	})
	for i, page := range pages {
		if rest := string(page.GetCursor()); rest != "" && (next == "" || rest < next) {
			next = rest
		}
		for _, key := range page.GetKeys() {
			keys = append(keys, placedKey{partitions[i], string(key)})
		}
	}
	keys = slices.DeleteFunc(keys, func(placed placedKey) bool { return next != "" && placed.key >= next })
	slices.SortFunc(keys, func(a, b placedKey) int { return strings.Compare(a.key, b.key) })
	return keys, next, err
}

func (s *service) answerPage(page state.Page) {
	response := &peerpb.Response{Cursor: []byte(page.Next)}
	for _, key := range page.Keys {
		response.Keys = append(response.Keys, []byte(key))
	}
	s.answer(response)
}
