"""Calls to a GCS, and Ray's own installer. Ray is imported only when a cluster needs it."""
