package flink

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"runtime"
	"slices"
	"testing"

	"github.com/statefun-go/statefun/internal/flink/flinktest"
	"github.com/statefun-go/statefun/internal/objects"
)

func TestAMissingOrTruncatedFileIsNamed(t *testing.T) {
	whole := recorded(t, "busy")
	for name, data := range whole {
		less := maps.Clone(whole)
		delete(less, name)
		_, err := Open(t.Context(), memoryStore{files: less})
		refused(t, err, name, "is missing", "Copy the savepoint's whole directory again")
		for _, size := range []int{0, len(data) / 2, len(data) - 1} {
			_, err = Open(t.Context(), memoryStore{files: whole.with(name, data[:size])})
			refused(t, err, name, "truncated", "Copy the savepoint's whole directory again")
		}
	}
}

func TestMetadataThatIsCutAnywhereIsRefused(t *testing.T) {
	for _, name := range []string{"busy", "3.2-rocksdb"} {
		whole := recorded(t, name)
		// With no trailer at all, nothing is missing that matters.
		bare := bytes.Index(whole[MetadataFile], []byte(trailerStart))
		for size := range len(whole[MetadataFile]) {
			if _, err := Open(t.Context(), memoryStore{files: whole.with(MetadataFile, whole[MetadataFile][:size])}); err == nil && size != bare {
				t.Fatalf("%s opened with %d of %d bytes", name, size, len(whole[MetadataFile]))
			}
		}
	}
}

func TestOtherVersionsAndJobsAreRefused(t *testing.T) {
	whole := recorded(t, "quiet")
	functions := idOf("functions_uid1")
	for want, edit := range map[string][2]string{
		"metadata has version 5, which is newer":    {"I`g-\x00\x00\x00\x04", "I`g-\x00\x00\x00\x05"},
		"version 2, from before Flink 1.11":         {"I`g-\x00\x00\x00\x04", "I`g-\x00\x00\x00\x02"},
		"does not begin as Flink's metadata":        {"I`g-", "PK\x03\x04"},
		"keyed state has version 7, which is newer": {"\x00\x00\x00\x06\x00\x00\x00\x00\x02\x00Torg", "\x00\x00\x00\x07\x00\x00\x00\x00\x02\x00Torg"},
		"has no stateful functions":                 {string(functions[:]), "0123456789abcdef"},
	} {
		_, err := whole.with(MetadataFile, bytes.Replace(whole[MetadataFile], []byte(edit[0]), []byte(edit[1]), 1)).read()
		refused(t, err, want)
	}
}

// Without its directory's name or a trailer, only its handles show what a checkpoint is.
func TestARenamedCheckpointIsRefused(t *testing.T) {
	checkpoint, native := recorded(t, "3.2-checkpoint"), recorded(t, "native")[MetadataFile]
	_, err := checkpoint.with(MetadataFile, bytes.ReplaceAll(checkpoint[MetadataFile], []byte("/chk-"), []byte("/abc-"))).read()
	equal(t, err, errBackEndFormat)
	native[7] = oldestMetadata
	_, err = files{MetadataFile: native}.read()
	equal(t, err, errBackEndFormat)
}

var oneValue = []flinktest.State{flinktest.Remote("t.f.v", "t/T", false)}

func TestALostOffsetCannotHideAKeyGroup(t *testing.T) {
	savepoint := holding(oneValue, flinktest.Value(0, "a", nil))
	savepoint.KeyGroups = 3
	for _, savepoint.Compressed = range []bool{false, true} {
		whole := written(t, savepoint)
		for _, offset := range whole.mustRead(t).keyed[0].offsets {
			_, err := whole.with(MetadataFile, bytes.Replace(whole[MetadataFile], flinktest.Java{}.I64(offset), make([]byte, 8), 1)).read()
			refused(t, err, "damaged")
		}
	}
}

func TestWhatContradictsItselfIsRefused(t *testing.T) {
	_, err := written(t, holding(oneValue, flinktest.Entry{ID: "a", Namespace: []byte{0}, Value: flinktest.Java{}.Blob(nil).U16(endOfGroup)})).read()
	refused(t, err, `"t.f.v" that is not as long as it says`)

	whole := written(t, flinktest.Savepoint{Parallelism: 2, KeyGroups: 2})
	second, first := flinktest.Java{canonicalKeyGroups}.I32(1).I32(1), flinktest.Java{canonicalKeyGroups}.I32(0).I32(1)
	_, err = whole.with(MetadataFile, bytes.Replace(whole[MetadataFile], second, first, 1)).read()
	refused(t, err, "key group 0 twice")
}

func TestKeyedStateOfAnotherOperatorIsRefused(t *testing.T) {
	var s Savepoint
	refused(t, s.readConnector(t.Context(), operator{keyed: make([]keyedStream, 1)}), "Java code of its own")
}

func TestAFalseLengthTakesNoMemory(t *testing.T) {
	for _, length := range []int{maxBlobBytes, maxBlobBytes + 1, -1} {
		f := written(t, holding(oneValue, flinktest.Entry{ID: "a", Namespace: []byte{0}, Value: flinktest.Java{}.I32(length)}))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := f.read()
		runtime.ReadMemStats(&after)
		refused(t, err, "damaged")
		equal(t, after.TotalAlloc-before.TotalAlloc < maxBlobBytes/10, true)
	}
}

func TestAFileIsSoughtOnlyInTheSavepoint(t *testing.T) {
	whole := written(t, holding(oneValue, flinktest.Value(0, "a", nil)))
	const name = "functions_uid1-0"
	size := int64(len(whole[name]))
	relative := flinktest.Java{relativeFile}.UTF(name).I64(size)
	for _, handle := range [][]byte{flinktest.Java{absoluteFile}.I64(size).UTF("s3://elsewhere/" + name), flinktest.Java{relativeFile}.UTF("../" + name).I64(size)} {
		equal(t, bytes.Count(whole[MetadataFile], relative), 1)
		equal(t, len(whole.with(MetadataFile, bytes.Replace(whole[MetadataFile], relative, handle, 1)).mustRead(t).values), 1)
	}
}

type brokenConnection struct{}

func (brokenConnection) ReadAt([]byte, int64) (int, error) { return 0, io.ErrUnexpectedEOF }

func TestAFailedReadIsNotTakenForDamage(t *testing.T) {
	f := &file{stream: stream{file: "a", size: 100}, whole: &objects.File{ReaderAt: brokenConnection{}}}
	var d decoder
	d.reset(f.section(0, f.size))
	d.i32()
	equal(t, errors.Is(f.explain(d.err), io.ErrUnexpectedEOF), true)
}

// FuzzSavepoint overwrites a part of one file of a real savepoint. Whole files are too large for the fuzzer to get far in.
func FuzzSavepoint(f *testing.F) {
	var all []files
	for i, name := range append([]string{"quiet", "busy", "1.18-compressed"}, readable...) {
		all = append(all, recorded(f, name))
		for at := range uint32(40) {
			f.Add(uint8(i), uint8(at), at*977, []byte{0x7f, 0xff, byte(at)})
		}
	}
	f.Fuzz(func(t *testing.T, which, whichFile uint8, at uint32, patch []byte) {
		whole := all[int(which)%len(all)]
		name := slices.Sorted(maps.Keys(whole))[int(whichFile)%len(whole)]
		data := bytes.Clone(whole[name])
		copy(data[int(at)%len(data):], patch)
		c, err := whole.with(name, data).read()
		if bytes.Equal(data, whole[name]) {
			equal(t, err, nil)
		}
		for _, message := range c.waiting {
			equal(t, checkMessage(message, ""), nil)
		}
	})
}
