package worker_test

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/statefun-go/statefun/internal/redistest"
	"github.com/statefun-go/statefun/internal/worker/workertest"
)

func TestTokensGuardEveryPortAndStayWithTheWorker(t *testing.T) {
	t.Parallel()
	app := workertest.Prepare(t)
	app.Config.Environment = append(app.Config.Environment, "MINE=mine", "STATEFUN_REDIS=hidden-redis",
		"STATEFUN_API_TOKEN=hidden-api\n", "STATEFUN_READ_TOKEN=hidden-read", "STATEFUN_ADMIN_TOKEN=hidden-admin", "STATEFUN_METRICS_TOKEN=hidden-metrics")
	app.Config.Command = []string{"sh", "-c", "env; echo the end; exec sleep 600"}
	w := app.Start(t)
	bearer := func(role string) string { return "Authorization: Bearer hidden-" + role }

	w.Do(t, "POST /v1/call/test/echo/a", "hi").Want(401)
	w.Do(t, "POST /v1/call/test/echo/a", "hi", bearer("api")).WantBody("hi")
	w.Do(t, "GET /metrics", "", bearer("api")).Want(403)
	w.Do(t, "GET /metrics", "", bearer("read")).Want(200, "statefun_ready 1")
	w.Do(t, "GET /metrics", "", bearer("metrics")).Want(200, "statefun_ready 1")
	w.Do(t, "GET /v1/state/test/echo/a", "", bearer("metrics")).Want(403)
	w.Do(t, "POST /v1/pause/test/echo/a", "", bearer("admin")).Want(204)
	for url, line := range map[string]string{w.IngressURL: "PUT /test/count/a", w.EgressURL: "GET /news"} {
		workertest.Request(t, url, line, "", "Content-Type: text/plain").Want(401)
		workertest.Request(t, url, line, "", "Content-Type: text/plain", bearer("metrics")).Want(403)
		workertest.Request(t, url, line, "", "Content-Type: text/plain", bearer("api")).Want(200)
	}

	workertest.Eventually(t, "the command's environment and the greeting", func() bool {
		return strings.Contains(w.Output.String(), "the end") && strings.Contains(w.Output.String(), "curl")
	})
	wantText(t, w.Output.String(), "MINE=mine", "Bearer $STATEFUN_READ_TOKEN")
	if strings.Contains(w.Output.String(), "hidden-") {
		t.Errorf("a secret is in:\n%s", w.Output)
	}
}

func readText(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return string(data)
}

// overTLS makes a request on a new connection that trusts one CA, and returns the body of a 200.
func overTLS(t *testing.T, trusted *redistest.Certificates, method, url string) (string, error) {
	t.Helper()
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(readText(t, trusted.CAFile)))
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}}
	request, err := http.NewRequest(method, strings.Replace(url, "http:", "https:", 1), strings.NewReader("hello"))
	must(t, err)
	request.Header.Set("Content-Type", "text/plain")
	response, err := client.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("got %s: %s", response.Status, body)
	}
	return string(body), err
}

func TestEveryPortSpeaksTLSWithARenewedCertificate(t *testing.T) {
	t.Parallel()
	first, second := redistest.NewCertificates(t), redistest.NewCertificates(t)
	e := prepareEditable(t)
	e.Config.TLSCert, e.Config.TLSKey = first.CertFile, first.KeyFile
	e.start(t)
	everyPort := func(trusted *redistest.Certificates) {
		t.Helper()
		for _, url := range []string{e.URL + "/v1/call/test/echo/a", e.IngressURL + "/test/count/a", e.EgressURL + "/news"} {
			_, err := overTLS(t, trusted, http.MethodPost, url)
			must(t, err)
		}
	}
	everyPort(first)
	metrics, err := overTLS(t, first, http.MethodGet, e.URL+"/metrics")
	must(t, err)
	wantText(t, metrics, "statefun_tls_certificate_expiry_timestamp_seconds 1")

	e.after(t, "refused the new TLS certificate", func() { replaceFile(t, first.CertFile, readText(t, second.CertFile)) })
	everyPort(first)
	e.after(t, "renewed the TLS certificate", func() { replaceFile(t, first.KeyFile, readText(t, second.KeyFile)) })
	everyPort(second)
	_, err = overTLS(t, first, http.MethodGet, e.URL+"/healthz")
	wantError(t, err, "unknown authority")
}

// A fleet is like this while TLS is being turned on, or its CA is being replaced.
func TestWorkersReachEachOtherWithAnyCertificatesOrNone(t *testing.T) {
	t.Parallel()
	const partitions, ids = 6, 24
	redis := redistest.Start(t)
	start := func(certificates *redistest.Certificates) *workertest.Worker {
		app := workertest.Prepare(t)
		app.Config.RedisURL, app.Config.Partitions = redis.URL(), partitions
		if certificates != nil {
			app.Config.TLSCert, app.Config.TLSKey = certificates.CertFile, certificates.KeyFile
		}
		return app.Start(t)
	}
	certificates := redistest.NewCertificates(t)
	plain, secure, other := start(nil), start(certificates), start(redistest.NewCertificates(t))
	awaitShares(t, plain, secure, other)
	for id := range ids {
		path := fmt.Sprint("/v1/call/test/echo/", id)
		plain.Do(t, "POST "+path, "hello").WantBody("hello")
		if answer, err := overTLS(t, certificates, http.MethodPost, secure.URL+path); answer != "hello" {
			t.Fatalf("got %q, %v", answer, err)
		}
	}
	plain.Do(t, "GET /metrics", "").Want(200, "statefun_workers 3", "statefun_owned_partitions 2", "statefun_unowned_partitions 0")
}
