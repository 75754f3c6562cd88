"""Running commands on a node, locally or over SSH."""
