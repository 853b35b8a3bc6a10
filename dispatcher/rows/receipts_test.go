package rows_test

import (
	"strings"
	"testing"

	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
)

func FuzzKeyedReplyID(f *testing.F) {
	made := rows.KeyedReplyID(rows.ReceiptKey(rows.KeyOf(protocol.Address{ID: "1"}), "key"), "SUFFIX")
	for _, id := range []string{"", "-", made, made[1:], strings.ToUpper(made), strings.TrimSuffix(made, "SUFFIX"), "g" + made[1:]} {
		f.Add(id)
	}
	f.Fuzz(func(t *testing.T, id string) {
		key, suffix, keyed := rows.CutKeyedReplyID(id)
		if id == made && !keyed {
			t.Fatal("a keyed id is not recognized")
		}
		if keyed && (rows.KeyedReplyID(key, suffix) != id || suffix == "" || rows.ReceiptHash(key) != rows.Hash(rows.ReplyAddress(id))) {
			t.Fatalf("%q is read as %q and %q", id, key, suffix)
		}
	})
}
