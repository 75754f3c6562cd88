"""What a head can do. It names its own in its greeting, and is sent no other kind of work."""

FEATURES = ("install", "drain", "stop", "start_group", "stop_group", "quota")
# An agent without these could not act on a warning, so its cluster is better off as plain Ray.
NEEDED_FEATURES = ("drain", "stop")
