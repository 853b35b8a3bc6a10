// Package awsclient has what the clients of Kinesis and S3 both put in place of the SDK's own parts.
package awsclient

import (
	"io"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
)

// NewTransport makes one for a service alone, so that changes to it do not apply to the search for credentials.
func NewTransport(found aws.Config) *http.Transport {
	// The SDK's client, where it has made one, knows of AWS_CA_BUNDLE.
	base, made := found.HTTPClient.(*awshttp.BuildableClient)
	if !made {
		base = awshttp.NewBuildableClient()
	}
	return base.GetTransport()
}

// Sender is an HTTP client for the SDK. It follows no redirect.
type Sender struct{ Transport *http.Transport }

// Do hides the body's WriteTo. The SDK closes the body as soon as an answer begins, and WriteTo then fails. If the
// transport has yet to look for the body's end, it takes that for a failed write, and cuts the answer off.
func (s Sender) Do(request *http.Request) (*http.Response, error) {
	if request.Body != nil && request.Body != http.NoBody {
		request.Body = struct{ io.ReadCloser }{request.Body}
	}
	client := http.Client{
		Transport:     s.Transport,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return client.Do(request)
}
