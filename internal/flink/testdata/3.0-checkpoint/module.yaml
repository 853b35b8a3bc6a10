version: "3.0"
module:
  meta: {type: remote}
  spec:
    endpoints:
      - endpoint:
          meta: {kind: http}
          spec:
            functions: com.example.shop/*
            urlPathTemplate: http://127.0.0.1:44139
            timeouts: {call: 5min, read: 5min}
    ingresses:
      - ingress:
          meta: {type: io.statefun.kafka/ingress, id: com.example.shop/orders}
          spec:
            address: 127.0.0.1:26951
            consumerGroupId: shop
            startupPosition: {type: earliest}
            topics:
              - {topic: t, valueType: com.example.shop/Text, targets: [com.example.shop/cart]}
