package call

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/protocol/pb"
)

const (
	// maxBundleBatches and maxBundleBytes keep a bundle well below the 1 MiB that proxies take by default,
	// and let the worker apply one bundle's replies while the function runs the next.
	maxBundleBatches = 256
	maxBundleBytes   = 256 << 10
	// A batch over maxBundledBytes goes alone, since its bytes cost more than its exchange.
	maxBundledBytes = 32 << 10

	probePause = time.Second
)

// ErrUnbundle says that an exchange has ended in a way that counts against nobody. The batches that it left
// unanswered go again singly.
var ErrUnbundle = errors.New("the bundle was not answered in full")

// Bundler is the side of a [Caller] that reads streams. request_reply.proto describes them.
type Bundler interface {
	// Streams posts a probe, and reports whether a stream began within a time.
	Streams(ctx context.Context, function protocol.TypeName, probe []byte, within time.Duration) bool
	// CallBundle posts a number of batches, and passes on their answers as they arrive, each at most once.
	// The slice is reused, as is the request once it returns, but the replies are the receiver's. If any batch
	// is left unanswered, the error is [ErrUnbundle], or else the result of each such batch.
	CallBundle(ctx context.Context, function protocol.TypeName, request []byte, batches int, arrived func([]Answer)) error
}

// Answer is what [Caller.Call] would have returned for one batch of a bundle.
type Answer struct {
	Index int
	Reply []byte
	Err   error
}

var bundleFeatures = rows.Encode(&pb.ToFunction{Features: &pb.ToFunction_Features{FailureReports: true, Bundles: true, Steps: true, Waits: true, Progress: true}})

// DoOfferingBundles is [Request.Do], and also reports whether the function announces bundles.
func (r *Request) DoOfferingBundles(ctx context.Context, caller Caller, egresses Egresses) (reply *Reply, announced bool, err error) {
	body, err := caller.Call(ctx, r.Target.Type, r.encode(bundleFeatures))
	if err != nil {
		return nil, false, err
	}
	reply, err = r.readReply(body, egresses)
	return reply, announcesBundles(body), err
}

// bundlesField is that of a FromFunction.
const bundlesField = 1001

func announcesBundles(reply []byte) (announced bool) {
	for len(reply) > 0 {
		number, wireType, size := protowire.ConsumeField(reply)
		if size < 0 {
			return false
		}
		if number == bundlesField && wireType == protowire.VarintType {
			announced = reply[size-1] != 0
		}
		reply = reply[size:]
	}
	return announced
}

// Probe reports whether a function's replies stream all the way to the worker. It runs none of its code.
func Probe(ctx context.Context, bundler Bundler, function protocol.TypeName) bool {
	empty := Request{Target: protocol.Address{Type: function, ID: "bundle-probe"}}
	probe := append(empty.encode(bundleFeatures), rows.Encode(&pb.ToFunction{ProbeMillis: uint32(probePause.Milliseconds())})...)
	return bundler.Streams(ctx, function, probe, probePause)
}

// Bundle is batches for several addresses of one function. The zero Bundle is empty.
type Bundle struct {
	requests []*Request
	bytes    int
}

// Bundleable reports whether a batch of a [Request.Size] is worth putting in a bundle.
func Bundleable(size int) bool { return size <= maxBundledBytes }

// Fits reports whether there is room for a batch of a size.
func (b *Bundle) Fits(size int) bool {
	return len(b.requests) < maxBundleBatches && b.bytes+size <= maxBundleBytes
}

// Add appends a batch, given its size.
func (b *Bundle) Add(request *Request, size int) {
	b.requests = append(b.requests, request)
	b.bytes += protowire.SizeTag(bundledField) + protowire.SizeBytes(size)
}

// Result is what [Request.Do] would have returned for one batch of a bundle.
type Result struct {
	Index int
	Reply *Reply
	Err   error
}

// Do makes one attempt at every batch, as [Bundler.CallBundle] does, and checks the replies.
func (b *Bundle) Do(ctx context.Context, bundler Bundler, egresses Egresses, arrived func([]Result)) error {
	results := make([]Result, 0, len(b.requests))
	body, _ := bundleBodies.Get().(*[]byte)
	defer bundleBodies.Put(body)
	*body = b.encode(*body)
	return bundler.CallBundle(ctx, b.requests[0].Target.Type, *body, len(b.requests), func(answers []Answer) {
		results = results[:0]
		for _, answer := range answers {
			result := Result{Index: answer.Index, Err: answer.Err}
			if answer.Err == nil {
				result.Reply, result.Err = b.requests[answer.Index].readReply(answer.Reply, egresses)
			}
			results = append(results, result)
		}
		arrived(results)
	})
}

var bundleBodies = sync.Pool{New: func() any { return new([]byte) }}

func (b *Bundle) encode(room []byte) []byte {
	body, field := slices.Grow(room[:0], b.bytes+len(bundleFeatures)), protowire.Number(batchField)
	for _, request := range b.requests {
		body, field = request.appendBatch(body, field, request.Size()), bundledField
	}
	return append(body, bundleFeatures...)
}
