# docs/reference/configuration.md has every key. After a change, send both replicas SIGHUP; see docs/how-to/deployment.md.

# ADMIN_TOKEN in .env is the admin token. Add narrower ones from `nodekeeper token` here.
tokens: []

clusters:
  # If its head runs the agent, it needs no more. The keys below are for direct mode.
  prod:
    # gcs_address: ray-head.example.com:6379
    # ssh:
    #   user: ubuntu
    #   key_file: secrets/ssh-key
