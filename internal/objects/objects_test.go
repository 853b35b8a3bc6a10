package objects

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/statefun-go/statefun/internal/objects/s3test"
)

func TestMain(m *testing.M) {
	defer s3test.Main()()
	m.Run()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func storeAt(t *testing.T, place string) Store {
	t.Helper()
	store, err := At(place)
	must(t, err)
	must(t, store.Make())
	t.Cleanup(store.Close)
	return store
}

func onBoth(t *testing.T, test func(*testing.T, Store)) {
	t.Parallel()
	t.Run("directory", func(t *testing.T) { test(t, storeAt(t, filepath.Join(t.TempDir(), "a", "b"))) })
	t.Run("S3", func(t *testing.T) { test(t, storeAt(t, s3test.NewBucket(t).URL("a/b"))) })
}

func names(t *testing.T, store Store, folder string) (found []string) {
	t.Helper()
	must(t, store.List(t.Context(), folder, func(entry Entry) error {
		found = append(found, entry.Name)
		return nil
	}))
	slices.Sort(found)
	return found
}

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func TestFilesOfAnySizeAndNameComeBack(t *testing.T) {
	onBoth(t, func(t *testing.T, store Store) {
		sizes := map[string]int{"day=a%2Fb/é +&?#": 10, "empty": 0, "part": partBytes, "parts": 2*partBytes + 1}
		for name, size := range sizes {
			must(t, WriteAll(t.Context(), store, name, Condition{}, noise(size)))
			file, _, err := Stream(t.Context(), store, name)
			must(t, err)
			streamed, err := io.ReadAll(file)
			must(t, errors.Join(err, file.Close()))
			whole, _, err := ReadAll(t.Context(), store, name)
			if must(t, err); !bytes.Equal(streamed, noise(size)) || !bytes.Equal(whole, streamed) {
				t.Errorf("%s has %d and %d bytes, or others, of %d", name, len(streamed), len(whole), size)
			}
		}
		must(t, errors.Join(store.Remove(t.Context(), "part"), store.Remove(t.Context(), "part")))
		if _, err := store.Open(t.Context(), "part", 0); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("a removed file gives %v", err)
		}
		for folder, want := range map[string][]string{"": {"day=a%2Fb/é +&?#", "empty", "parts"}, "day=a%2Fb": {"day=a%2Fb/é +&?#"}, "day": nil} {
			if got := names(t, store, folder); !slices.Equal(got, want) {
				t.Errorf("%q has %q, want %q", folder, got, want)
			}
		}
	})
}

func TestAWriteThatFailsOrComesSecondLeavesTheFileAlone(t *testing.T) {
	onBoth(t, func(t *testing.T, store Store) {
		must(t, WriteAll(t.Context(), store, "file", Condition{Absent: true}, []byte("first")))
		for _, size := range []int{1, partBytes + 1} {
			if err := WriteAll(t.Context(), store, "file", Condition{Absent: true}, noise(size)); !errors.Is(err, ErrChanged) {
				t.Errorf("a second write of %d bytes gives %v", size, err)
			}
			err := store.Write(t.Context(), "file", Condition{}, func(w io.Writer) error {
				_, err := w.Write(noise(size))
				return errors.Join(err, io.ErrNoProgress)
			})
			if !errors.Is(err, io.ErrNoProgress) {
				t.Errorf("a failed write gives %v", err)
			}
		}
		if data, _, err := ReadAll(t.Context(), store, "file"); string(data) != "first" || len(names(t, store, "")) != 1 {
			t.Errorf("got %.20q, %v, among %q", data, err, names(t, store, ""))
		}
		if bucket, isS3 := store.(*S3); isS3 {
			left, err := s3test.Client().ListMultipartUploads(t.Context(), &s3.ListMultipartUploadsInput{Bucket: &bucket.bucket, Prefix: bucket.key("file")})
			if must(t, err); len(left.Uploads) > 0 {
				t.Error("the parts of a failed upload are kept")
			}
		}
	})
}

func TestS3ReadsAndReplacesOneVersion(t *testing.T) {
	t.Parallel()
	store := storeAt(t, s3test.NewBucket(t).URL(""))
	must(t, WriteAll(t.Context(), store, "file", Condition{}, []byte("first")))
	first, err := store.Open(t.Context(), "file", 1)
	must(t, err)
	must(t, WriteAll(t.Context(), store, "file", Condition{Version: first.Version}, []byte("other")))
	_, readErr := io.ReadAll(io.NewSectionReader(first, 0, first.Size))
	writeErr := WriteAll(t.Context(), store, "file", Condition{Version: first.Version}, nil)
	if !errors.Is(readErr, ErrChanged) || !errors.Is(writeErr, ErrChanged) {
		t.Errorf("a read gives %v, and a write %v", readErr, writeErr)
	}
}

func TestS3OutlastsAnAnswerThatBreaksOff(t *testing.T) {
	t.Parallel()
	bucket := s3test.NewBucket(t)
	store := storeAt(t, bucket.URL(""))
	must(t, WriteAll(t.Context(), store, "file", Condition{}, noise(100)))
	file, err := store.Open(t.Context(), "file", 1)
	must(t, err)
	var broken atomic.Bool
	bucket.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if broken.Swap(true) {
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Set("Content-Length", "99")
		_, _ = w.Write([]byte("half"))
	})
	if data, err := io.ReadAll(io.NewSectionReader(file, 0, file.Size)); !bytes.Equal(data, noise(100)) {
		t.Errorf("got %q, %v", data, err)
	}
}

func TestS3sRefusalsNameTheFileAndARemedy(t *testing.T) {
	t.Parallel()
	bucket := s3test.NewBucket(t)
	bucket.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		s3test.Refuse(w, http.StatusForbidden, "AccessDenied")
	})
	for place, want := range map[string]string{bucket.URL("a"): "403 AccessDenied: check the AWS credentials", "s3://no-such-bucket/a": "create the bucket"} {
		_, err := storeAt(t, place).Open(t.Context(), "file", 0)
		if err == nil || errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), place+"/file") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestADirectoryIsWrittenOnlyWhileItAndItsStagingAreThere(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	missing := Dir{Root: filepath.Join(root, "unmounted"), Mode: SharedMode}
	fenced := Dir{Root: root, Mode: SharedMode, Staging: t.TempDir()}
	if WriteAll(t.Context(), missing, "a/b", Condition{}, nil) == nil ||
		fenced.Write(t.Context(), "b", Condition{Absent: true}, func(io.Writer) error { return os.RemoveAll(fenced.Staging) }) == nil {
		t.Error("a write succeeded")
	}
	if left, _ := os.ReadDir(root); len(left) > 0 {
		t.Errorf("the writes left %v", left)
	}
}
