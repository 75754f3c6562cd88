"""Hands the executor its work, and stores what comes back."""
