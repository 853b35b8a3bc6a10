//go:build rehearsal

package cutover

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"regexp"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/statefun-go/statefun/e2e/harness"
	"github.com/statefun-go/statefun/internal/connector/kinesis/kinesistest"
)

const (
	clicksIngress = namespace + "/clicks"
	viewsIngress  = namespace + "/views"
)

// streams are a recording's Kinesis streams. The ingress of clicks reads all of its stream. That of views starts at the
// end, and gets nothing.
type streams struct {
	*recording
	// front adds TLS, without which StateFun refuses an endpoint.
	front         *httptest.Server
	clicks, views *kinesistest.Stream
}

func startStreams(r *recording) *streams {
	server, err := kinesistest.Launch(harness.Root(r.t))
	check(r.t, err)
	r.t.Cleanup(func() { check(r.t, server.Close()) })
	target, err := url.Parse(server.URL)
	check(r.t, err)
	s := &streams{recording: r, front: httptest.NewTLSServer(inSeconds(httputil.NewSingleHostReverseProxy(target)))}
	r.t.Cleanup(s.front.Close)

	s.clicks, s.views = server.NameStream(r.t), server.NameStream(r.t)
	s.clicks.Name, s.views.Name = "clicks", "views"
	s.clicks.Create(3)
	s.views.Create(1)
	s.views.Put(kinesistest.Record{PartitionKey: "ada", Data: []byte("before the job")})

	shards := server.Do("ListShards", kinesistest.Message{StreamName: s.clicks.Name}).Shards
	put := func(shard int, data []byte) {
		s.clicks.Put(kinesistest.Record{PartitionKey: "ada", ExplicitHashKey: shards[shard].HashKeyRange.StartingHashKey, Data: data})
	}
	put(0, []byte("a click"))
	put(0, []byte("a plain click"))
	put(1, aggregate("ada", shards[1].HashKeyRange.StartingHashKey, "click 0 of 3", "click 1 of 3", "click 2 of 3"))
	put(2, []byte("before the split"))
	s.clicks.Split(2, "3"+shards[2].HashKeyRange.StartingHashKey[1:]) // The shard's keys run from 2.2e38 to 3.4e38.
	put(2, []byte("after the split"))                                 // This goes to shard 3, and shard 4 stays empty.
	return s
}

var milliseconds = regexp.MustCompile(`("Timestamp":\d{10})(\d{3})`)

// inSeconds mends the times in requests. In JSON, Java's SDK writes them in milliseconds, as it does in CBOR.
func inSeconds(next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		body = milliseconds.ReplaceAll(body, []byte("$1.$2"))
		r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
		next.ServeHTTP(w, r)
	}
}

// aggregate packs records as the Kinesis Producer Library does.
func aggregate(partitionKey, hashKey string, texts ...string) []byte {
	field := func(number protowire.Number, value string) string {
		return string(protowire.AppendString(protowire.AppendTag(nil, number, protowire.BytesType), value))
	}
	const firstOfBothKeys = "\x08\x00\x10\x00"
	message := []byte(field(1, partitionKey) + field(2, hashKey))
	for _, text := range texts {
		message = append(message, field(3, firstOfBothKeys+field(3, text))...)
	}
	return kinesistest.Sealed(string(message))
}

func (s *streams) ingresses() []connector {
	ingress := func(id, stream, start string) connector {
		return connector{system: "kinesis", id: id, spec: []string{
			"awsRegion: {type: custom-endpoint, id: us-east-1, endpoint: \"" + s.front.URL + "\"}",
			"awsCredentials: {type: basic, accessKeyId: test, secretAccessKey: test}",
			"startupPosition: {type: " + start + "}",
			"streams:", route("stream", stream, textType, namespace+"/mail"),
		}}
	}
	return []connector{ingress(clicksIngress, s.clicks.Name, "earliest"), ingress(viewsIngress, s.views.Name, "latest")}
}

// javaFlags make Java trust the endpoint alone, speak JSON to it, and leave the metadata service be.
func (s *streams) javaFlags() []string {
	directory := s.t.TempDir()
	certificate, trusted := filepath.Join(directory, "certificate.der"), filepath.Join(directory, "trusted.p12")
	check(s.t, os.WriteFile(certificate, s.front.Certificate().Raw, 0o600))
	run(s.t, javaTool(s.t, "keytool"), "-importcert", "-noprompt", "-file", certificate, "-keystore", trusted, "-storepass", "public")
	flags := []string{"-Djavax.net.ssl.trustStore=" + trusted, "-Djavax.net.ssl.trustStorePassword=public"}
	// Flink's copy of the AWS SDK has the names of its properties moved along with its classes.
	for _, sdk := range []string{"com.amazonaws.sdk", "org.apache.flink.kinesis.shaded.com.amazonaws.sdk"} {
		flags = append(flags, "-D"+sdk+".disableCbor=true", "-D"+sdk+".disableEc2Metadata=true")
	}
	return flags
}

// awaitRead waits for the last record of each shard, and notes the positions that follow.
func (s *streams) awaitRead() {
	for _, text := range []string{"a plain click", "click 2 of 3", "before the split", "after the split"} {
		s.functions.await(text)
	}
	last := func(shard int) string {
		records := s.clicks.Shard(shard)
		return records[len(records)-1].SequenceNumber
	}
	position := func(ingress, stream string, shard int, sequence string, subsequence int) {
		s.want = append(s.want, line{"ingress": ingress, "stream": stream, "shard": kinesistest.ShardID(shard), "sequence": sequence, "subsequence": subsequence})
	}
	position(clicksIngress, s.clicks.Name, 0, last(0), -1)
	position(clicksIngress, s.clicks.Name, 1, last(1), 2)
	position(clicksIngress, s.clicks.Name, 2, "SHARD_ENDING_SEQUENCE_NUM", -1)
	position(clicksIngress, s.clicks.Name, 3, last(3), -1)
	position(clicksIngress, s.clicks.Name, 4, "EARLIEST_SEQUENCE_NUM", -1)
	position(viewsIngress, s.views.Name, 0, "LATEST_SEQUENCE_NUM", -1)
}
