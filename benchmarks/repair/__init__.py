"""What repair saves a fleet of 400 nodes: `python -m benchmarks.repair`."""
