"""The bounds on all that a head sends. The service refuses what is past them, so a head leaves that out (`fitting`).

They need no import of pydantic, which a worker's watch may lack.
"""

from collections.abc import Callable
from typing import Annotated, Any

NAME_LENGTH = 255


class Bound:
    """Takes the constraints of pydantic's core schemas."""

    def __init__(self, **constraints: float) -> None:
        self._constraints = constraints

    def __get_pydantic_core_schema__(self, source: Any, handler: Callable[[Any], dict[str, Any]]) -> dict[str, Any]:
        return {**handler(source), **self._constraints}


def at_most(items: int) -> Bound:
    return Bound(max_length=items)


Name = Annotated[str, Bound(min_length=1, max_length=NAME_LENGTH)]
MaybeName = Annotated[str, Bound(max_length=NAME_LENGTH)]
Text = Annotated[str, Bound(max_length=4_096)]
Details = Annotated[str, Bound(max_length=2**16)]
Output = Annotated[str, Bound(max_length=2**18)]
# Far above what a caller of the API may ask for. A job's outsize request must arrive, to be withheld by name.
Amount = Annotated[float, Bound(ge=0, le=1e18)]
Units = Annotated[int, Bound(ge=1, le=10**22)]
Amounts = Annotated[dict[Name, Amount], at_most(10_000)]
Share = Annotated[float, Bound(ge=0, le=1)]
Count = Annotated[int, Bound(ge=1, le=2**31)]
Rank = Annotated[int, Bound(ge=0, le=2**31 - 1)]
Number = Annotated[int, Bound(ge=-(2**31), le=2**31 - 1)]
Serial = Annotated[int, Bound(ge=0, le=2**62)]
Seconds = Annotated[float, Bound(ge=0, le=1e9)]
# Until the year 2200.
Time = Annotated[float, Bound(ge=0, le=7_258_118_400)]
