"""Which node types to launch now, and the way back from on-demand to spot."""
