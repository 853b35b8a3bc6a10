package restore

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestTheSorterIsAStableSort(t *testing.T) {
	path := filepath.Join(t.TempDir(), "scratch")
	rapid.Check(t, func(t *rapid.T) {
		file, err := os.Create(path)
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = file.Close() }()
		s := sorter{file: file, runBytes: rapid.IntRange(1, 400).Draw(t, "runBytes")}
		var want, got [][2]string
		for range rapid.IntRange(0, 100).Draw(t, "records") {
			record := [2]string{rapid.StringMatching(`[ab\x00]{0,3}`).Draw(t, "key"), rapid.String().Draw(t, "value")}
			if want = append(want, record); s.add(record[0], []byte(record[1])) != nil {
				t.Fatal("cannot add")
			}
		}
		slices.SortStableFunc(want, func(a, b [2]string) int { return strings.Compare(a[0], b[0]) })
		err = s.merge(func(key, value []byte) error {
			got = append(got, [2]string{string(key), string(value)})
			return nil
		})
		if err != nil || !slices.Equal(got, want) {
			t.Fatalf("got %q and %v, want %q", got, err, want)
		}
	})
}
