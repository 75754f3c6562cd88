"""Clouds' notices, and the drains that they call for."""
