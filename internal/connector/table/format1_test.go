package table

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/statefun-go/statefun/internal/module"
	"github.com/statefun-go/statefun/internal/objects/s3test"
)

// plant adds a file as format 1 wrote them, whose rows are those of one key with some numbers.
func (a *app) plant(generation, first, last int64) (rows []order) {
	s, err := newSchema(layoutOf(a.spec))
	must(a.t, err)
	file := dataFile{partition: "day=1", id: fileID("shop/orders", "day=1", 0, generation), first: first, last: last, format: a.spec.Format}
	var data bytes.Buffer
	must(a.t, s.format.write(&data, s, func(visit func(row) error) error {
		for number := first; number <= last; number++ {
			rows = append(rows, order{keyOfBucket0, "1", float64(number)})
			r, err := s.parseStored(encode(rows[len(rows)-1]))
			if must(a.t, err); s.bucketOf(r) != 0 {
				a.t.Fatal("the key is of another bucket")
			}
			r.setSequence(number)
			must(a.t, visit(r))
		}
		return nil
	}))
	must(a.t, os.WriteFile(filepath.Join(a.spec.Path, file.name()), data.Bytes(), fileMode))
	return rows
}

// In the fixture, bucket 0 has got to row 5.
const keyOfBucket0 = "a0"

// setStep gives a queue of format 1 a last step, in its note and in the table.
func (a *app) setStep(kept notes, name, ledger string, shown int) {
	for queue := range kept {
		if strings.HasSuffix(queue, "/"+name) {
			kept[queue][format1Note] = fmt.Sprintf(`{"table": %q, %s}`, a.view().ID, ledger)
		}
	}
	must(a.t, os.WriteFile(filepath.Join(a.spec.Path, stepsDir, name+".json"), fmt.Appendf(nil, `{"step": %d, "owner": "x"}`, shown), fileMode))
}

// The last worker of format 1 died with a merge's parts beside the whole, an overwritten file that it had yet to remove, and
// a file whose rows are still in the queue. The first of format 2 dies at each moment of taking that over.
func TestTakingOverWhatACrashOfFormat1Left(t *testing.T) {
	atEachMomentOfEachFormat(t, func(t *testing.T, a *app, f *freeze) {
		var merged, queued []order
		a.openFixture("v1", func(kept notes) {
			a.plant(0, 1, 2)
			a.plant(1, 6, 6)
			a.plant(1, 7, 8)
			merged, queued = a.plant(1, 6, 8), a.plant(1, 9, 10)
			a.setStep(kept, bucketName(0), `"last": {"step": 9, "owner": "x"}, "intent": {"rows": 2}, "sequence": 8`, 9)
		})
		var read string
		must(t, Read(t.Context(), a.spec.Path, true, func(line string) error {
			read += line
			return nil
		}))
		all := slices.Concat(fixtureRows, merged, queued)
		wantRows(t, decodeLines[order](t, read), all)
		a.moment = f.moment
		a.start()
		a.send(queued...)
		a.takeOver()
		a.wantFiles(all...)
		a.wantHealthy()
	})
}

func TestAnOverwriteThatFormat1HadBegunIsFinished(t *testing.T) {
	withEachFormat(t, func(_ *testing.T, a *app) {
		var fresh []order
		a.openFixture("v1", func(kept notes) {
			a.setStep(kept, committerName, `"last": {"step": 2, "owner": "x"}, "intent": {"table": "`+a.view().ID+`", "partition": "day=1", "generation": 2}`, 2)
			// One bucket has been told.
			fresh = a.plant(2, 6, 6)
			a.setStep(kept, bucketName(0), `"last": {"step": 9, "owner": "x"}, "sequence": 6`, 9)
		})
		a.start()
		a.wantFiles(fresh...)
		a.send(fixtureRows...)
		a.wantFiles(slices.Concat(fresh, fixtureRows)...)
		a.overwrite("day=1")
		a.wantFiles()
	})
}

func TestASavepointOfFormat1RewindsItsTableBeforeAndAfterThatIsTakenOver(t *testing.T) {
	withEachFormat(t, func(_ *testing.T, a *app) {
		var savepoint notes
		var rows []order
		a.openFixture("v1", func(kept notes) {
			// A merge has put rows from after the savepoint in one file with earlier ones.
			savepoint, rows = kept, slices.Concat(fixtureRows, a.plant(1, 6, 9)[:2])
			a.setStep(kept, bucketName(0), `"last": {"step": 9, "owner": "x"}, "sequence": 7`, 12)
		})
		for range 2 {
			a.wantRefusal(nil, "ahead of the application")
			a.chooseRewind()
			a.send(order{keyOfBucket0, "1", -1})
			a.wantFiles(append(rows, order{keyOfBucket0, "1", -1})...)
			a.wantHealthy()
			a.stop()
			a.storeNotes(savepoint)
		}
	})
}

func TestAnOlderCopyOfFormat1IsRefused(t *testing.T) {
	withApp(t, module.Parquet, func(_ *testing.T, a *app) {
		a.openFixture("v1", func(kept notes) {
			a.setStep(kept, bucketName(0), `"last": {"step": 9, "owner": "x"}, "sequence": 7`, 8)
		})
		a.wantRefusal(fixtureRows, "an older copy")
	})
}

func TestATableOfFormat1MovesToS3AndIntoACatalog(t *testing.T) {
	t.Parallel()
	a := appAt(t, "directory")
	a.openFixture("v1", func(notes) {})
	a.moveTo(s3test.NewBucket(t).URL("orders"))
	a.addCatalog()
	a.start()
	more := orders("b", 4, "1", 2)
	a.send(more...)
	a.wantScan(slices.Concat(fixtureRows, more)...)
}
