package kinesis

import (
	"fmt"

	"github.com/statefun-go/statefun/internal/connector"
	"github.com/statefun-go/statefun/internal/flink"
	"github.com/statefun-go/statefun/internal/module"
)

// Import returns the note with which an ingress goes on in a stream where Flink stopped. Like Flink, it reads a shard
// that has no position from its oldest record.
func Import(spec module.KinesisIngress, name string, positions []flink.KinesisPosition) (connector.Note, error) {
	var p plan
	for _, at := range positions {
		var start position
		switch at.Sequence {
		case flink.KinesisEarliest:
		case flink.KinesisEnded:
			start.Finished = true
		case flink.KinesisLatest, flink.KinesisDate:
			if spec.StartupPosition.Type != module.StartAtDate {
				return connector.Note{}, fmt.Errorf("the job had read no record of %.100q, and the savepoint does not say from when it would have: "+
					"set the ingress's startupPosition to a date, that at which the job last started. That repeats nothing, and a later one may skip records", at.Shard)
			}
			start = position{From: spec.StartupPosition.Date, Through: spec.StartupPosition.Date}
		default:
			start = position{Sequence: at.Sequence, Taken: at.Taken, Imported: true}
		}
		p.Shards = append(p.Shards, shard{ID: at.Shard, Start: start})
	}
	s := &stream{ingress: &ingress{Identity: connector.Identity{ID: spec.ID}}, source: module.Source{Name: name}}
	return connector.Note{Queue: s.queue(), Name: planNote, Value: connector.EncodeNote(p)}, nil
}
