"""Talks to a GCS and to nodes, from the service or from a head. It takes and returns the plain data of `protocol/`."""
