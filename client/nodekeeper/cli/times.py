"""Times as people type them after --from and --to."""

import re
import time

_DAY = 86_400
_UNITS = {"m": 60, "min": 60, "h": 3_600, "d": _DAY}
WHEN = "A UTC date, a time, today, yesterday, or a span ago, such as 30m, 6h or 7d."


def moment(text: str | None) -> str | float | None:
    """Dates and times are left for the service to read."""
    word, now = (text or "").strip().lower(), time.time()
    if ago := re.fullmatch(r"(\d+(?:\.\d+)?) ?(m|min|h|d)", word):
        return max(0, now - float(ago[1]) * _UNITS[ago[2]])
    return {"today": now // _DAY * _DAY, "yesterday": (now // _DAY - 1) * _DAY}.get(word, text)
