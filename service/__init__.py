"""What Nodekeeper does, in layers that docs/architecture.md draws. Nothing here knows about HTTP."""
