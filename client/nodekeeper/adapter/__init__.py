"""Runs Ray's autoscaler v2 on Nodekeeper. ray_internals.py, providers.py, coordinator.py and steering/ touch Ray."""
