"""How the service itself reaches a machine, in direct mode. It knows no database or config."""
