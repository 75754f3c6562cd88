"""What the service does by itself, by the clock."""
