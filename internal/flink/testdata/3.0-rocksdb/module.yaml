version: "3.0"
module:
  meta: {type: remote}
  spec:
    endpoints:
      - endpoint:
          meta: {kind: http}
          spec:
            functions: com.example.shop/*
            urlPathTemplate: http://127.0.0.1:41049
            timeouts: {call: 5min, read: 5min}
    ingresses:
      - ingress:
          meta: {type: io.statefun.kafka/ingress, id: com.example.shop/orders}
          spec:
            address: 127.0.0.1:21203
            consumerGroupId: shop
            startupPosition: {type: earliest}
            topics:
              - {topic: t, valueType: com.example.shop/Text, targets: [com.example.shop/cart]}
              - {topic: a-topic-whose-name-is-longer-than-the-sixty-four-characters-of-a-short-string, valueType: com.example.shop/Text, targets: [com.example.shop/slow]}
              - {topic: profiles, valueType: com.example.shop/Text, targets: [com.example.shop/profile]}
      - ingress:
          meta: {type: io.statefun.kinesis/ingress, id: com.example.shop/clicks}
          spec:
            awsRegion: {type: custom-endpoint, id: us-east-1, endpoint: "https://127.0.0.1:42721"}
            awsCredentials: {type: basic, accessKeyId: test, secretAccessKey: test}
            startupPosition: {type: earliest}
            streams:
              - {stream: clicks, valueType: com.example.shop/Text, targets: [com.example.shop/mail]}
      - ingress:
          meta: {type: io.statefun.kinesis/ingress, id: com.example.shop/views}
          spec:
            awsRegion: {type: custom-endpoint, id: us-east-1, endpoint: "https://127.0.0.1:42721"}
            awsCredentials: {type: basic, accessKeyId: test, secretAccessKey: test}
            startupPosition: {type: latest}
            streams:
              - {stream: views, valueType: com.example.shop/Text, targets: [com.example.shop/mail]}
    egresses:
      - egress:
          meta: {type: io.statefun.kafka/egress, id: com.example.shop/receipts}
          spec:
            address: 127.0.0.1:21203
            deliverySemantic: {type: exactly-once, transactionTimeoutMillis: 300000}
