package module

import (
	"strings"
	"testing"
	"time"

	"github.com/statefun-go/statefun/protocol"
)

const webhookSpec = "id: shop/payments, valueType: shop/Payment, targets: [shop/order], key: /data/id, "

func TestWebhookIngress(t *testing.T) {
	want := WebhookIngress{ID: shop("payments"), ValueType: "shop/Payment", Targets: []protocol.TypeName{shop("order")}, Key: "/data/id", Location: line(6)}
	equal(t, mustLoad(t, component("webhook.v1/ingress", webhookSpec)).WebhookIngresses, []WebhookIngress{want})

	loaded := mustLoad(t, component("webhook.v1/ingress",
		webhookSpec+`deduplicateBy: {header: x-delivery}, verify: {scheme: stripe, secret: "${TOKEN}", previousSecret: "${PORT}"}`))
	want.DeliveryID, want.Verify = DeliveryID{Header: "X-Delivery"}, Verification{Stripe, [][]byte{[]byte("hunter2"), []byte("9000")}, 5 * time.Minute}
	equal(t, loaded.WebhookIngresses, []WebhookIngress{want})
	equal(t, loaded.SecretVariables, []string{"PORT", "TOKEN"})

	loaded = mustLoad(t, component("webhook.v1/ingress",
		webhookSpec+`deduplicateBy: /id, verify: {scheme: standard-webhooks, secret: whsec_a2V5, previousSecret: "${EMPTY}", tolerance: 1min}`))
	want.DeliveryID, want.Verify = DeliveryID{Pointer: "/id"}, Verification{StandardWebhooks, [][]byte{[]byte("key")}, time.Minute}
	equal(t, loaded.WebhookIngresses, []WebhookIngress{want})

	equal(t, mustLoad(t, component("webhook.v1/ingress", webhookSpec+"signal: paid")).WebhookIngresses[0].Signal, "paid")
	equal(t, Pointer("/a~1b/~01/").Steps(), []string{"a/b", "~1", ""})
}

func TestWebhookIngressErrors(t *testing.T) {
	with := func(old, replacement string) string { return strings.Replace(webhookSpec, old, replacement, 1) }
	for spec, want := range map[string]string{
		with("key: /data/id, ", ""):                                          "7: spec: the field key is missing",
		with("/data/id", "data.id"):                                          `7: spec.key: "data.id" is not a JSON pointer`,
		with("/data/id", "/a~b"):                                             "7: spec.key: …has a ~ that is no escape",
		with("shop/Payment", "Payment"):                                      "7: spec.valueType: …has no slash",
		with("shop/Payment", "io.statefun.types/long"):                       "7: spec.valueType: …cannot hold a JSON body",
		with("shop/order", "shop/order, shop/order"):                         "7: spec.targets: …listed twice",
		webhookSpec + `signal: "${EMPTY}"`:                                   "7: spec.signal: it is empty",
		webhookSpec + "signal: " + strings.Repeat("x", 4097):                 "7: spec.signal: …4 KiB",
		webhookSpec + "deduplicateBy: X-Delivery":                            "7: spec.deduplicateBy: …is not a JSON pointer",
		webhookSpec + `deduplicateBy: "${EMPTY}"`:                            "7: spec.deduplicateBy: it is empty",
		webhookSpec + "deduplicateBy: {header: a b}":                         "7: spec.deduplicateBy.header: no header of this name",
		webhookSpec + "verify: ":                                             "7: spec.verify: it is empty",
		webhookSpec + "verify: hunter2":                                      "7: spec.verify: expected fields",
		webhookSpec + "verfy: {scheme: github, secret: hunter2}":             "7: spec.verfy: unknown field: did you mean verify?",
		webhookSpec + "verify: {scheme: slack, secret: hunter2}":             "7: spec.verify.scheme: …standard-webhooks, github, stripe",
		webhookSpec + `verify: {scheme: github, secret: "${EMPTY}"}`:         "7: spec.verify.secret: it is empty",
		webhookSpec + "verify: {scheme: standard-webhooks, secret: hunter2}": "7: spec.verify.secret: …is base64",
		webhookSpec + "verify: {scheme: standard-webhooks, secret: whsec_}":  "7: spec.verify.secret: …is base64",
		webhookSpec + "verify: {scheme: github, secret: a, tolerance: 1min}": "7: spec.verify.tolerance: it has no effect with GitHub",
	} {
		_, err := loadText(component("webhook.v1/ingress", spec))
		wantLines(t, err, want)
	}
}
