package table

import (
	"bufio"
	"fmt"
	"io"
	"math"

	"github.com/statefun-go/statefun/internal/objects"
)

func writeLines(w io.Writer, s *schema, rows rowSource) error {
	var line []byte
	return rows(func(r row) error {
		line = s.appendLine(line[:0], r)
		_, err := w.Write(line)
		return err
	})
}

func readLines(file *objects.File, s *schema, visit func(row) error) error {
	lines := bufio.NewScanner(io.NewSectionReader(file, 0, file.Size))
	lines.Buffer(make([]byte, bufferBytes), math.MaxInt32)
	for number := 1; lines.Scan(); number++ {
		r, err := s.parseStored(lines.Bytes())
		if err != nil {
			return fmt.Errorf("line %d: %w", number, err)
		}
		if err := visit(r); err != nil {
			return err
		}
	}
	return lines.Err()
}
