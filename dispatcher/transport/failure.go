package transport

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"time"

	"github.com/statefun-go/statefun/dispatcher/call"
)

// errorBodyTimeout keeps a page that never ends from holding up a failure or a redirect that is already certain.
const errorBodyTimeout = time.Second

var errPoolFull = errors.New("every pooled connection is in use")

func failure(kind call.Kind, format string, args ...any) *call.Error {
	return &call.Error{Kind: kind, Reason: fmt.Sprintf(format, args...)}
}

func failed(format string, args ...any) *call.Error { return failure(call.Failed, format, args...) }

// networkFailure explains an exchange that ended without a whole response.
func (c *Client) networkFailure(x *exchange, err error) *call.Error {
	switch {
	case x.ctx.Err() != nil:
		return failure(call.Unavailable, "the worker cancelled the call")
	case !x.connected && x.staleError != nil:
		// The request did go out once, and may be what brought the server down.
		return c.brokenConnection(x.staleError)
	case !x.connected:
		return c.connectFailure(x, err, !time.Now().Before(x.connectBy))
	case !time.Now().Before(x.deadline):
		return failed("no reply within %v: make the function faster, or raise the call timeout", c.config.CallTimeout)
	case x.writeStalled:
		return failed("the server stopped reading the request for %v: check it, or raise the write timeout", c.config.WriteTimeout)
	case errors.Is(err, os.ErrDeadlineExceeded):
		return failed("the server was silent for %v: make the function faster, or raise the read timeout", c.config.ReadTimeout)
	case isTLSAlert(err):
		// In TLS 1.3 a server refuses the client's certificate only after the handshake.
		return c.connectFailure(x, err, false)
	default:
		return c.brokenConnection(err)
	}
}

func (c *Client) brokenConnection(err error) *call.Error {
	return failure(call.Interrupted, "the connection broke before the reply was complete (%s): see the server's log", c.cause(err))
}

func (c *Client) connectFailure(x *exchange, err error, timeUp bool) *call.Error {
	remedy := "check urlPathTemplate, and that the functions are running"
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, misnamed := errors.AsType[x509.HostnameError](err)
	switch {
	case errors.Is(err, errPoolFull):
		return failure(call.Unavailable, "all %d connections stayed busy for %v: raise pool_size, or lower maxConcurrency",
			c.config.PoolSize, x.connectLimit())
	case timeUp:
		return failure(call.Unavailable, "no connection within %v: %s", x.connectLimit(), remedy)
	case misnamed:
		remedy = "give the server a certificate for this host, or with trust_cacerts set verify_hostname: false to take any name from that CA"
	case untrusted:
		remedy = "check the server's certificate, and that trust_cacerts holds its CA"
	case isTLSAlert(err):
		remedy = "check client_cert and client_key, and the server's TLS settings"
	}
	return failure(call.Unavailable, "cannot connect (%s): %s", c.cause(err), remedy)
}

func isTLSAlert(err error) bool {
	operation, ok := errors.AsType[*net.OpError](err)
	return ok && operation.Op == "remote error"
}

// cause is an error's text without the URL that net/http puts in front.
func (c *Client) cause(err error) string {
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err
	}
	return c.excerpt(err.Error())
}

// statusFailure explains a response whose status is not 2xx.
func (c *Client) statusFailure(x *exchange, response *http.Response) *call.Error {
	x.allow(errorBodyTimeout)
	var page []byte
	if body, err := inflate(response.Body, response.Header.Get("Content-Encoding")); err == nil {
		page, _ = io.ReadAll(io.LimitReader(body, maxPageBytes))
	}
	result := c.errorStatus(response.StatusCode, page)
	if result.Kind != call.Failed {
		result.RetryAfter = retryAfter(response.Header, time.Now())
	}
	return result
}

func (c *Client) errorStatus(status int, page []byte) *call.Error {
	kind, remedy := judgeStatus(status)
	return failure(kind, "answered %d %s%s: %s", status, http.StatusText(status), c.quoteBody(page), remedy)
}

func judgeStatus(status int) (kind call.Kind, remedy string) {
	switch status {
	case http.StatusUnauthorized, http.StatusForbidden:
		return call.Unavailable, "check the credentials in the endpoint's headers"
	case http.StatusNotFound, http.StatusMethodNotAllowed:
		return call.Unavailable, "check the path in urlPathTemplate"
	case http.StatusRequestTimeout, http.StatusTooManyRequests, http.StatusServiceUnavailable:
		return call.Unavailable, "if it lasts, add capacity, or lower maxConcurrency or rateLimit"
	case http.StatusBadGateway, http.StatusGatewayTimeout:
		return call.Interrupted, "check the functions behind the proxy, and the proxy's timeout"
	case http.StatusRequestEntityTooLarge:
		return call.Failed, "raise the server's limit on requests, or lower maxNumBatchRequests"
	}
	if status/100 == 3 {
		return call.Failed, "put the URL that it redirects to in urlPathTemplate"
	}
	return call.Failed, "see the function's log"
}

// retryAfter reads Retry-After, in seconds or as a date. A date is measured by the server's own clock if
// the response shows it.
func retryAfter(header http.Header, now time.Time) time.Duration {
	text := header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(text, 10, 64); err == nil || errors.Is(err, strconv.ErrRange) {
		return time.Duration(min(seconds, math.MaxInt32)) * time.Second
	}
	until, err := http.ParseTime(text)
	if err != nil {
		return 0
	}
	if sent, err := http.ParseTime(header.Get("Date")); err == nil {
		now = sent
	}
	return min(max(until.Sub(now), 0), math.MaxInt32*time.Second)
}
