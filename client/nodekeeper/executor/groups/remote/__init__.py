"""Code that is sent to the cluster and runs on its own Python, which needs only Ray."""
