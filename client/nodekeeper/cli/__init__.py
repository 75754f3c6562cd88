"""The `nodekeeper` command. Its commands know the service only through the API."""

import sys

# httpx imports a command line of its own, with click and rich, when it can. That would double our start-up.
sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
