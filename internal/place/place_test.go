package place

import (
	"strings"
	"testing"
)

func TestPlacesHaveOneSpelling(t *testing.T) {
	t.Parallel()
	for place, want := range map[string]string{
		"a//b/": "a/b", "s3://bucket": "s3://bucket", "s3://bucket/": "s3://bucket", "s3://bucket//a b/c//": "s3://bucket/a b/c",
		"s3://": "", "s3:/bucket": "", "gs://bucket": "", "s3://key:secret@bucket/a": "", "s3://bucket/a/../b": "", "s3://bucket/a?region=x": "",
		"s3://" + strings.Repeat("b", 256): "",
	} {
		if got, err := Clean(place); got != want || (err != nil) != (want == "") {
			t.Errorf("%s: got %q, %v, want %q", place, got, err, want)
		}
	}
}
