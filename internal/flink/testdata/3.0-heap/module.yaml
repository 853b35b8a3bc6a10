version: "3.0"
module:
  meta: {type: remote}
  spec:
    endpoints:
      - endpoint:
          meta: {kind: http}
          spec:
            functions: com.example.shop/*
            urlPathTemplate: http://127.0.0.1:33525
            timeouts: {call: 5min, read: 5min}
    ingresses:
      - ingress:
          meta: {type: io.statefun.kafka/ingress, id: com.example.shop/orders}
          spec:
            address: 127.0.0.1:28726
            consumerGroupId: shop
            startupPosition: {type: earliest}
            topics:
              - {topic: t, valueType: com.example.shop/Text, targets: [com.example.shop/cart]}
              - {topic: a-topic-whose-name-is-longer-than-the-sixty-four-characters-of-a-short-string, valueType: com.example.shop/Text, targets: [com.example.shop/slow]}
              - {topic: profiles, valueType: com.example.shop/Text, targets: [com.example.shop/profile]}
    egresses:
      - egress:
          meta: {type: io.statefun.kafka/egress, id: com.example.shop/receipts}
          spec:
            address: 127.0.0.1:28726
            deliverySemantic: {type: exactly-once, transactionTimeoutMillis: 300000}
