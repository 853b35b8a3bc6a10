kind: io.statefun.endpoints.v2/http
spec:
  functions: com.example.shop/*
  urlPathTemplate: http://127.0.0.1:36713
  transport: {type: io.statefun.transports.v1/async, timeouts: {call: 5min}}
---
kind: io.statefun.kafka.v1/ingress
spec:
  id: com.example.shop/orders
  address: 127.0.0.1:23131
  consumerGroupId: shop
  startupPosition: {type: earliest}
  topics:
    - {topic: t, valueType: com.example.shop/Text, targets: [com.example.java/profile, com.example.shop/cart]}
