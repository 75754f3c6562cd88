"""Prometheus metrics. Those with a `cluster` label come from the database, and are the same on every replica."""
