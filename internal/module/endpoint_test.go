package module

import (
	"crypto"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/statefun-go/statefun/dispatcher/routes"
	"github.com/statefun-go/statefun/dispatcher/transport"
)

func TestTransportDefaults(t *testing.T) {
	const s = time.Second
	config := func(callTimeout, connect, read, write time.Duration, async bool) transport.Config {
		want := transport.Config{
			URL: "http://127.0.0.1:8000/statefun", MaxReplyBytes: 32 << 20, FollowRedirects: !async,
			CallTimeout: callTimeout, ConnectTimeout: connect, ReadTimeout: read, WriteTimeout: write,
		}
		if async {
			want.PoolSize, want.PoolTTL = 1024, 15*s
		}
		return want
	}
	okhttp := minimal + "  transport:\n    type: io.statefun.transports.v1/okhttp\n"
	for _, test := range []struct {
		text string
		want transport.Config
	}{
		{minimal, config(120*s, 20*s, 0, 0, true)},
		{minimal + "  transport:\n", config(120*s, 20*s, 0, 0, true)},
		{minimal + "  transport: {timeouts: {connect: 1s}}", config(60*s, s, 0, 0, true)},
		{okhttp, config(60*s, 10*s, 10*s, 10*s, false)},
		{okhttp + "    timeouts: {call: 5s}", config(5*s, 10*s, 10*s, 10*s, false)},
		{replace("v2", "v1") + "  timeouts: {call: 4s, connect: 3s, read: 2s, write: 1s}", config(4*s, 3*s, 2*s, s, false)},
	} {
		equal(t, mustLoad(t, test.text).Endpoints[0].Transport, test.want)
	}
}

func TestLimitDefaults(t *testing.T) {
	limitsOf := func(fields string) routes.Endpoint { return mustLoad(t, minimal+fields).Endpoints[0].Limits }
	equal(t, limitsOf(""), *routes.NewEndpoint(nil))
	equal(t, limitsOf("  maxNumBatchRequests: -1").MaxBatch, 0)
	equal(t, limitsOf("  retry: {initialBackoff: 1h}").MaxBackoff, time.Hour)
	equal(t, limitsOf("  retry: {maxBackoff: 1ms}").InitialBackoff, time.Millisecond)
}

func TestExactNameMayPutDotsInTheHost(t *testing.T) {
	text := strings.NewReplacer("*", "cart.eu", "127.0.0.1", "{function.name}.test").Replace(minimal)
	equal(t, mustLoad(t, text).Endpoints[0].Transport.URL, "http://cart.eu.test:8000/statefun")
}

func certificatePEM(der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
}

// writeClientFiles leaves a certificate, its encrypted key and the password in a folder.
func writeClientFiles(t *testing.T, folder string) {
	block, _ := pem.Decode([]byte(readText(t, "pemkey/testdata/plain.pem")))
	key, err := x509.ParsePKCS8PrivateKey(block.Bytes)
	if err != nil {
		t.Fatal(err)
	}
	signer, _ := key.(crypto.Signer)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, signer.Public(), signer)
	if err != nil {
		t.Fatal(err)
	}
	write(t, filepath.Join(folder, "client.crt"), certificatePEM(der))
	write(t, filepath.Join(folder, "client key.p8"), readText(t, "pemkey/testdata/aes-256-cbc.pem"))
	write(t, filepath.Join(folder, "password"), "open sesame\n")
}

func TestAKeyWithAnOldCipherGetsTheCommandThatConvertsIt(t *testing.T) {
	folder := t.TempDir()
	writeClientFiles(t, folder)
	write(t, filepath.Join(folder, "Ann's $old key"), readText(t, "pemkey/testdata/PBE-SHA1-RC4-128.pem"))
	write(t, filepath.Join(folder, "module.yaml"), replace("http:", "https:")+
		"  transport:\n    client_cert: client.crt\n    client_key: classpath:Ann's $old key\n    client_key_password: password")
	want := "openssl pkcs8 -topk8 -v2 aes-256-cbc -provider legacy -provider default" +
		" -in '" + folder + `/Ann'\''s $old key' -out '` + folder + `/Ann'\''s $old key.new'`
	if _, err := Load([]string{folder}, os.LookupEnv); err == nil || !strings.HasSuffix(err.Error(), want) {
		t.Errorf("got %v, want it to end with %s", err, want)
	}
}

func TestMutualTLSFromFiles(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "\xa2\x06\x00")
	}))
	server.TLS = &tls.Config{ClientAuth: tls.RequireAnyClientCert}
	server.StartTLS()
	defer server.Close()

	folder := t.TempDir()
	writeClientFiles(t, folder)
	write(t, filepath.Join(folder, "ca.pem"), "\ufeff"+strings.ReplaceAll(certificatePEM(server.Certificate().Raw), "\n", "\r\n"))
	write(t, filepath.Join(folder, "module.yaml"), replace("http://127.0.0.1:8000", server.URL)+`  transport:
    trust_cacerts: classpath:ca.pem
    client_cert: client.crt
    client_key: file://`+folder+`/client%20key.p8
    client_key_password: `+folder+"/password")
	module, err := Load([]string{folder}, os.LookupEnv)
	if err != nil {
		t.Fatal(err)
	}
	equal(t, module.Endpoints[0].Transport.AnyHostname, false)
	client, err := transport.New(module.Endpoints[0].Transport, transport.NewPool(1))
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	if _, err := client.Call(t.Context(), shop("cart"), []byte("request")); err != nil {
		t.Fatal(err)
	}
}

func TestBadTLSFiles(t *testing.T) {
	folder := t.TempDir()
	writeClientFiles(t, folder)
	t.Chdir(folder)
	const pair = "client_cert: client.crt, client_key: client key.p8"
	for fields, want := range map[string]string{
		"trust_cacerts: missing.pem":                      `trust_cacerts: "missing.pem": cannot be read`,
		"trust_cacerts: password":                         "trust_cacerts: …not a PEM file",
		"trust_cacerts: client key.p8":                    "trust_cacerts: …no valid certificate",
		"trust_cacerts: 'https://127.0.0.1/ca.pem'":       "trust_cacerts: only local files",
		"client_key: -----BEGIN PRIVATE KEY----- hunter2": "client_key: …location of a file",
		"client_cert: client.crt":                         "both or neither",
		pair:                                              "client_key: the key is encrypted",
		pair + ", client_key_password: hunter2":           "client_key_password: …names a file",
		pair + ", client_key_password: client.crt":        "client_key: the password does not open",
		"client_cert: client key.p8, client_key: client key.p8, client_key_password: password": "client_cert: it cannot be used",
	} {
		_, err := loadText(replace("http:", "https:") + "  transport: {" + fields + "}")
		wantLines(t, err, "5: …"+want)
	}
}

func TestAnEndpointOfAnyFormatCanBePrivate(t *testing.T) {
	const legacy = `version: "3.0"
module:
  meta: {type: remote}
  spec:
    endpoints:
      - endpoint: {meta: {kind: http}, spec: {functions: a/*, urlPathTemplate: "http://127.0.0.1/", private: true}}
`
	for text, want := range map[string]bool{
		minimal: false, minimal + "  private: false": false, minimal + "  private: true": true, replace("v2", "v1") + "  private: true": true, legacy: true,
	} {
		equal(t, mustLoad(t, text).Endpoints[0].Limits.Private, want)
	}
}
