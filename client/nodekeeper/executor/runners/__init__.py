"""Running supervised commands in a shell on a node."""
