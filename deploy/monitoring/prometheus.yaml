# The Prometheus of compose.yaml. Scrape every worker, never a load balancer: each reports its own partitions.
global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: statefun
    authorization: {credentials_file: /run/secrets/metrics-token}
    static_configs:
      - targets: ["worker-1:8080", "worker-2:8080"]
