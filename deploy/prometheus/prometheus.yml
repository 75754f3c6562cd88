# Scrapes the two replicas of deploy/compose from their host. See docs/how-to/monitoring.md.
global:
  scrape_interval: 30s
  evaluation_interval: 30s

rule_files:
  - alerts.yml

scrape_configs:
  # The alerts find the replicas by this name.
  - job_name: nodekeeper
    # Keeps Nodekeeper's `cluster` label if you give the targets one of your own.
    honor_labels: true
    authorization:
      credentials_file: secrets/nodekeeper-token
    # Each replica, never a load balancer in front of them.
    static_configs:
      - targets: ["127.0.0.1:8600", "127.0.0.1:8601"]
