"""Keeps an autoscaler on a head, ours or else Ray's. It needs only Python 3.9, to work where ours cannot."""
