# For the Prometheus Operator. Apply it in the workers' namespace, with the labels that your Prometheus selects.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: statefun
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: statefun}
  podMetricsEndpoints:
    - port: http
      interval: 15s
      authorization:
        credentials: {name: statefun-tokens, key: metrics}
