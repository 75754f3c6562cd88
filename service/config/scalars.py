"""What an unquoted word means. YAML 1.1 guesses from its look: 12.10 is 12.1, 012345 is 5349, and `no` is false."""

import re
from contextlib import suppress
from enum import Enum
from typing import Any

import yaml

_TAG = "tag:yaml.org,2002:"
_NOT_DECIMAL = re.compile(r"0x[0-9a-fA-F]+|0b[01]+|[1-9][0-9]*(:[0-5]?[0-9])+(\.[0-9]*)?")


class Blank(Enum):
    """A key with nothing after it, as when its last entry is commented out. A written `null` is None."""

    BLANK = "blank"


class RaysLoader(yaml.SafeLoader):
    """Infers types as Ray's loader does, and gives the line number when a value cannot be converted."""

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, KeyError, AttributeError):
            problem = f"a value looks like a YAML {node.tag.removeprefix(_TAG)}, but is none; put it in quotes"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from None


class DatelessLoader(RaysLoader):
    """Kubernetes reads a date as text, even one that is in no calendar."""


class TextLoader(RaysLoader):
    """Keeps every scalar as text, so that each key's own type decides how to read it."""


def _keep_text(loader: type[RaysLoader], *kinds: str) -> None:
    for kind in kinds:
        loader.add_constructor(_TAG + kind, lambda _, node: node.value)


_keep_text(DatelessLoader, "timestamp", "value")
_keep_text(TextLoader, "timestamp", "value", "int", "float", "bool")
TextLoader.add_constructor(_TAG + "null", lambda _, node: None if node.value else Blank.BLANK)


def read_number(value: Any) -> Any:
    """For a key that takes a number. A leading zero does not make it octal. Anything else is left as it is."""
    if not isinstance(value, str):
        return value
    for read in (int, float):
        with suppress(ValueError):
            return read(value)
    return yaml.safe_load(value) if _NOT_DECIMAL.fullmatch(value) else value
