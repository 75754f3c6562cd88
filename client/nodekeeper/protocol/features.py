"""The kinds of work that a head can take. It names its own in its greeting, and is sent no other."""

FEATURES = ("install", "drain", "stop", "start_group", "stop_group")
# An agent without these could not act on a warning, so its cluster is better off as plain Ray.
NEEDED_FEATURES = ("drain", "stop")
