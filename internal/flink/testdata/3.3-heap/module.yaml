kind: io.statefun.endpoints.v2/http
spec:
  functions: com.example.shop/*
  urlPathTemplate: http://127.0.0.1:38055
  transport: {type: io.statefun.transports.v1/async, timeouts: {call: 5min}}
---
kind: io.statefun.kafka.v1/ingress
spec:
  id: com.example.shop/orders
  address: 127.0.0.1:24010
  consumerGroupId: shop
  startupPosition: {type: earliest}
  topics:
    - {topic: t, valueType: com.example.shop/Text, targets: [com.example.shop/cart]}
    - {topic: a-topic-whose-name-is-longer-than-the-sixty-four-characters-of-a-short-string, valueType: com.example.shop/Text, targets: [com.example.shop/slow]}
    - {topic: profiles, valueType: com.example.shop/Text, targets: [com.example.shop/profile]}
---
kind: io.statefun.kinesis.v1/ingress
spec:
  id: com.example.shop/clicks
  awsRegion: {type: custom-endpoint, id: us-east-1, endpoint: "https://127.0.0.1:34001"}
  awsCredentials: {type: basic, accessKeyId: test, secretAccessKey: test}
  startupPosition: {type: earliest}
  streams:
    - {stream: clicks, valueType: com.example.shop/Text, targets: [com.example.shop/mail]}
---
kind: io.statefun.kinesis.v1/ingress
spec:
  id: com.example.shop/views
  awsRegion: {type: custom-endpoint, id: us-east-1, endpoint: "https://127.0.0.1:34001"}
  awsCredentials: {type: basic, accessKeyId: test, secretAccessKey: test}
  startupPosition: {type: latest}
  streams:
    - {stream: views, valueType: com.example.shop/Text, targets: [com.example.shop/mail]}
---
kind: io.statefun.kafka.v1/egress
spec:
  id: com.example.shop/receipts
  address: 127.0.0.1:24010
  deliverySemantic: {type: exactly-once, transactionTimeout: 5min}
