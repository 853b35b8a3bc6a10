package kafka

import (
	"testing"

	"github.com/statefun-go/statefun/internal/module"
)

func TestKeyEncodings(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		encoding        module.KeyEncoding
		key, id, defect string
	}{
		{module.TextKeys, "café\x00", "café\x00", ""},
		{module.TextKeys, "caf\xe9", "636166e9", "keyEncoding to long"},
		{module.HexKeys, "ab\xff", "6162ff", ""},
		{module.LongKeys, "\x00\x00\x00\x00\x00\x00\x01\x80", "384", ""},
		{module.LongKeys, "\xff\xff\xff\xff\xff\xff\xff\xfe", "-2", ""},
		{module.LongKeys, "\x00\x00\x01\x80", "00000180", "has 4 bytes"},
	} {
		id, defect := idOf([]byte(test.key), test.encoding)
		equal(t, id, test.id)
		equal(t, defect == "", test.defect == "")
		mentions(t, defect, test.defect)
	}
}
