// Package savepoint reads and writes the savepoint file, as a stream. It is the worker's own part, and no API.
//
// Numbers are big-endian, and sizes are in bytes:
//
//	file     preamble, header frame, any number of changes frames, trailer frame, perhaps a stop frame
//	preamble "statefun savepoint\n" 19 | version 4 | check 8
//	frame    kind 1 | partition 4 | length 4 | check 8 | payload (length) | check 8
//
//	kind "H"  a Header, as JSON
//	kind "C"  whole changes of one partition, laid out as in state.Record.Data, as one Snappy block
//	kind "T"  a Trailer, as JSON
//	kind "S"  empty. Whoever stores the file adds it, once the application has confirmed that it ended there
//	kind "F"  in place of the trailer, why the savepoint failed, as a JSON string
//
// A check is the XXH64 of every byte of the file before it. So no length is used before it is checked, no
// frame can go missing or move, and the last check proves the whole. Every version keeps the preamble.
//
// Applied in order to an empty store, the changes give the application's rows.
package savepoint

import "time"

const (
	magic         = "statefun savepoint\n"
	formatVersion = 1

	versionBytes   = 4
	checkBytes     = 8
	frameHeadBytes = 9

	headerFrame  = 'H'
	changesFrame = 'C'
	trailerFrame = 'T'
	stopFrame    = 'S'
	failureFrame = 'F'

	// frameBytes is how much a writer gathers before it compresses. One large change makes a larger frame.
	frameBytes = 1 << 20
	// maxFrameBytes is above the largest value that a store takes.
	maxFrameBytes = 1 << 30
	maxPartitions = 1 << 16
)

// Header says what a savepoint is of.
type Header struct {
	App        string `json:"app"`
	Partitions int    `json:"partitions"`
	// Time is when the savepoint began.
	Time time.Time `json:"time"`
	// RowFormat is the version of the keys and values, which this package does not read.
	RowFormat uint64 `json:"rowFormat"`
}

// Trailer ends a savepoint that succeeded.
type Trailer struct {
	// ID names the savepoint to the application that it was taken of.
	ID string `json:"id"`
}
