"""Bounds on all that a head sends. The service refuses a value past them, so the head trims it first.

This module does not import pydantic, which a worker's watch may lack.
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
OutputText = Annotated[str, Bound(max_length=2**18)]
# Far above the API's limit, so that a job's oversized request still arrives, and is reported as withheld.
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
