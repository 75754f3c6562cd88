"""Replicas, PostgreSQL, GCSs and an agent on a network of their own, under load and under faults."""
