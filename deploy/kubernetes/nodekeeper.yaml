# docs/reference/configuration.md has every key. ../secrets is the Secret nodekeeper-files.

# The Secret nodekeeper holds the admin token. Add narrower ones from `nodekeeper token` here.
tokens: []

# For clusters whose heads run the agent.
cluster_patterns:
  "team-a-*": {}

# In direct mode.
clusters:
  prod:
    gcs_address: ray-head.example.com:6379
    ray_token_file: ../secrets/ray-token
    ssh:
      user: ubuntu
      key_file: ../secrets/ssh-key
