class TryLater(Exception):
    """An outage. The same call may work later."""
