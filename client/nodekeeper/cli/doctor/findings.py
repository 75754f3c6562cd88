"""What a check has found."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Check = Literal[
    "service", "certificate", "token", "head_token", "agent", "watch", "markets", "prices", "choice", "problems"
]
# `fault`: something that should work does not. `advice`: it works, and could do better.
Verdict = Literal["ok", "advice", "fault"]
_NAMES_SHOWN = 5


@dataclass(frozen=True)
class Finding:
    check: Check
    verdict: Verdict
    detail: str
    remedy: str | None = None


def some_of(names: Iterable[str]) -> str:
    ordered = sorted(names)
    more = len(ordered) - _NAMES_SHOWN
    return ", ".join(ordered[:_NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
