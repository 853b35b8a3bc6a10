package worker

import (
	"context"
	"maps"
	"time"

	"github.com/statefun-go/statefun/internal/module"
)

// recheckEvery is how many looks at the files pass before a module is loaded although it looks the same. That
// finds a renewed certificate that it names, and the end of whatever else made an edit fail.
const recheckEvery = 120

// polled follows the digest of some files. They are polled, since notifications miss a swapped link, a
// replaced folder and most network disks.
type polled struct {
	// taken is the last that was acted on.
	seen, taken string
}

// settled reports whether the files are as they were at the last look. Those that are being written are not.
func (f *polled) settled(digest string) bool {
	same := digest == f.seen
	f.seen = digest
	return same
}

// watched is the module's files.
type watched struct {
	polled
	origins origins
	// doubted has the doubts of the last reload, for as long as they keep the files out of force.
	doubted map[string]doubt
}

// followFiles begins with the files as the worker's first module had them.
func (w *worker) followFiles() {
	if w.moduleFiles.origins == nil {
		w.moduleFiles.origins = origins{}
		w.moduleFiles.origins.trust(w.routes.Load().module.Stamps)
	}
	w.moduleFiles.origins.follow(w.Modules)
}

// watch reloads the module and the certificate until ctx ends. It is the only one to replace the routes.
func (w *worker) watch(ctx context.Context) {
	ticker := time.NewTicker(w.WatchInterval)
	defer ticker.Stop()
	w.followFiles()
	defer w.moduleFiles.origins.close()
	for look := 1; ; look++ {
		select {
		case <-ctx.Done():
			return
		case <-w.Reload:
			w.certificate.renew(true)
			w.reload(ctx, module.Digest(w.Modules), true)
		case <-ticker.C:
			w.look(ctx, look%recheckEvery == 0)
		}
	}
}

func (w *worker) look(ctx context.Context, recheck bool) {
	w.certificate.renew(false)
	w.followFiles()
	files, digest := &w.moduleFiles, module.Digest(w.Modules)
	// A doubt can end with no change in the text: the writer closes the file, or a copy is renamed over it.
	recheck = recheck || files.doubted != nil && !maps.Equal(files.doubted, files.origins.doubts())
	if files.settled(digest) && digest != "" && (recheck || digest != files.taken) {
		w.reload(ctx, digest, false)
	}
}
