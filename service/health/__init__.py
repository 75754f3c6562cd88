"""Sick nodes: what is known of their faults. `steering/repairs.py` takes them out."""
