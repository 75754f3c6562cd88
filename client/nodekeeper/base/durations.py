"""Format a duration for people. `span` in the dashboard's parts/format.js has the same rule."""

_UNITS = (("d", 86_400), ("h", 3_600), ("min", 60), ("s", 1))
# From ten minutes on, seconds are left out.
_WHOLE_MINUTES_FROM = 600


def format_duration(seconds: float) -> str:
    """To the nearest second, and then the two largest units, as a stopwatch shows them: never rounded up."""
    whole = max(0, int(seconds + 0.5))
    if whole >= _WHOLE_MINUTES_FROM:
        whole -= whole % 60
    words = []
    for name, size in [unit for unit in _UNITS if whole >= unit[1]][:2]:
        count, whole = divmod(whole, size)
        if count:
            words.append(f"{count} {name}")
    return " ".join(words) or "0 s"
