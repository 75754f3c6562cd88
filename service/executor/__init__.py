"""Talks to a GCS and to nodes. It takes and returns the plain data of `seam/`, and knows no database or config."""
