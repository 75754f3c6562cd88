"""Instances' records, and the rules of their steps."""
