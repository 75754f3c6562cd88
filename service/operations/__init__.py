"""Leased work on nodes, as it is stored."""
