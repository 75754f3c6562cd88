"""Runs Ray's autoscaler v2 on Nodekeeper. seams.py, providers.py, coordinator.py and steering/ touch Ray."""
