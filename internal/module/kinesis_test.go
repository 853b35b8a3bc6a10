package module

import (
	"testing"
	"time"
)

func kinesisIngressWith(properties string) string {
	return component("kinesis.v1/ingress", "id: a/b, streams: [{stream: c, valueType: d, targets: [shop/e]}], clientConfigProperties: ["+properties+"]")
}

func TestKinesisProperties(t *testing.T) {
	module := mustLoad(t, kinesisIngressWith(`flink.shard.getrecords.maxrecordcount: 50, flink.shard.getrecords.intervalmillis: 1000,
  flink.shard.discovery.intervalmillis: 2000, aws.clientconfig.socketTimeout: 3000, ConnectionTimeout: 4000, MaxConnections: 5,
  aws.region: eu-west-1, aws.endpoint: "http://127.0.0.1:1", ProxyHost: "::1", ProxyPort: 2, ProxyUsername: ada, ProxyPassword: "p@ss"`)+`---
kind: io.statefun.kinesis.v1/egress
spec:
  id: a/b
  awsRegion: {type: specific, id: us-west-2}
  clientConfigProperties: {Region: us-west-2, KinesisEndpoint: localhost, KinesisPort: 3, VerifyCertificate: false, RequestTimeout: 6000,
    CollectionMaxCount: 7, CollectionMaxSize: 8, AggregationEnabled: true, AggregationMaxCount: 4294967295, AggregationMaxSize: 9}
`)
	equal(t, len(module.Warnings), 0)
	ingress, egress := module.KinesisIngresses[0], module.KinesisEgresses[0]
	equal(t, ingress.Reading, KinesisReading{MaxRecords: 50, Interval: time.Second, DiscoveryInterval: 2 * time.Second})
	equal(t, ingress.AWS, AWS{
		Region: "eu-west-1", Endpoint: "http://127.0.0.1:1", RequestTimeout: 3 * time.Second, ConnectTimeout: 4 * time.Second,
		MaxConnections: 5, Proxy: "http://ada:p%40ss@[::1]:2",
	})
	equal(t, egress.AWS, AWS{Region: "us-west-2", Endpoint: "https://localhost:3", TrustAnyCertificate: true, RequestTimeout: 6 * time.Second})
	equal(t, egress.Writing, KinesisWriting{MaxRequestRecords: 7, MaxRequestBytes: 8, Aggregate: true, MaxAggregateRecords: 4294967295, MaxAggregateBytes: 9})
}

func TestKinesisErrors(t *testing.T) {
	for text, want := range map[string]string{
		kinesisIngressWith("flink.shard.getrecords.maxrecordcount: 10001"): "7: …maxrecordcount: …from 1 to 10000",
		kinesisIngressWith("SocketTimeout: soon"):                          "7: …SocketTimeout: …not a number",
		kinesisIngressWith("ProxyHost: 'http://ada:hunter2@proxy'"):        "7: …ProxyHost: …not a host's name",

		component("kinesis.v1/ingress", "id: a/b, streams: [{stream: 'arn:aws:c', valueType: d, targets: [shop/e]}]"): "7: …not the ARN",
	} {
		_, err := loadText(text)
		wantLines(t, err, want)
	}
}

func TestKinesisPropertiesWithNoEffectAreWarnedOf(t *testing.T) {
	for property, want := range map[string]string{
		"SoketTimeout: 1":                      "did you mean SocketTimeout?",
		"flink.stream.recordpublisher: EFO":    "fan-out is not supported",
		"flink.shard.getrecords.maxretries: 3": "retried until it succeeds",
		"AggregationEnabled: true":             "no effect",
	} {
		wantLines(t, Errors(mustLoad(t, kinesisIngressWith(property)).Warnings), "7: …"+want)
	}
}
