package kinesis

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/statefun-go/statefun/internal/connector/kinesis/kinesistest"
)

// laggingConn is a connection whose writer is slow to run again, as on a busy machine.
type laggingConn struct{ net.Conn }

func (c laggingConn) Write(data []byte) (int, error) {
	defer time.Sleep(30 * time.Millisecond)
	return c.Conn.Write(data)
}

func TestAnAnswerThatOvertakesTheWriterIsRead(t *testing.T) {
	t.Parallel()
	c := newTestClient(t, kinesistest.Connection(serve(t, func(w http.ResponseWriter, r *http.Request) {
		must(io.ReadAll(r.Body))
		w.(http.Flusher).Flush()
		time.Sleep(100 * time.Millisecond)
		fmt.Fprint(w, "{}")
	})))
	must(c.open(t.Context()))
	dial := c.transport.DialContext
	c.transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		return laggingConn{conn}, err
	}
	_, err := call(t.Context(), c, (*kinesis.Client).ListShards, &kinesis.ListShardsInput{NextToken: new(strings.Repeat("x", 20_000))})
	equal(t, "the error", err, nil)
}

func TestKeysThatAreReplacedInTheirFileAreFound(t *testing.T) {
	t.Parallel()
	const profile = "[shop]\naws_access_key_id = %s\naws_secret_access_key = test\n"
	for _, code := range []string{"ExpiredTokenException", "UnrecognizedClientException", "InvalidSignatureException"} {
		endpoint := serve(t, func(w http.ResponseWriter, r *http.Request) {
			if !strings.Contains(r.Header.Get("Authorization"), "Credential=new/") {
				w.WriteHeader(http.StatusBadRequest)
				fmt.Fprintf(w, `{"__type": %q}`, code)
			}
		})
		path := writeFile(t, fmt.Sprintf(profile, "old"))
		c := newTestClient(t, fmt.Sprintf("awsRegion: {type: custom-endpoint, id: us-east-1, endpoint: %q}, "+
			"awsCredentials: {type: profile, profileName: shop, profilePath: %q}", endpoint, path))
		mentions(t, fmt.Sprint(list(t, c)), code)
		equal(t, "the error of writing", os.WriteFile(path, fmt.Appendf(nil, profile, "new"), 0o600), nil)
		equal(t, "the error after "+code, list(t, c), nil)
	}
}

func TestARoleThatIsRefusedIsExplainedWithoutItsRequestID(t *testing.T) {
	refused := &awshttp.ResponseError{RequestID: "differs-each-time", ResponseError: &smithyhttp.ResponseError{
		Response: &smithyhttp.Response{Response: &http.Response{StatusCode: http.StatusBadRequest}},
		Err:      &smithy.GenericAPIError{Code: codeValidation, Message: "No such role."},
	}}
	inner := &smithy.OperationError{ServiceID: "STS", OperationName: "AssumeRole", Err: refused}
	// It has no code, or an egress would take the refusal for one of its records.
	equal(t, "the failure", explain(&smithy.OperationError{OperationName: "PutRecords", Err: fmt.Errorf("get identity: %w", inner)}),
		failure{text: "no credentials were found, so check awsCredentials: STS AssumeRole: ValidationException: No such role."})
}
