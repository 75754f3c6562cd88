"""Demand that has no machine: what it is, since when, and why."""
