"""Keeps an autoscaler running on a head: ours if it can run, and else Ray's own.

It must work where the rest of this package does not, so it uses the standard library alone, and runs on Python 3.9.
"""
