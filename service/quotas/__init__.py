"""Limits across clusters: what each holds, who is next, and what the month has cost."""
