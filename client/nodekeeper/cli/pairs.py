"""Read NAME=VALUE pairs as people type them: apart by spaces, commas or semicolons."""

import json
import re
from collections.abc import Iterable
from typing import TypeVar

import click

Value = TypeVar("Value")

# The commas of a selector such as in(a,b) separate nothing.
_WORD = re.compile(r"(?:\([^()]*\)|[^\s,;])+")
_PAIR = re.compile(r"""([^='"]+)=([^=]*)""")


def read_bundle(words: Iterable[str]) -> dict[str, float]:
    text, fix = " ".join(words).strip(), "give each resource once"
    try:
        if text.startswith("{"):
            return dict(json.loads(text, object_pairs_hook=lambda pairs: _each_once(pairs, fix)))
        pairs = _pairs(text)
        # Ray's names are case-sensitive, and nobody means a custom resource called "cpu".
        return _each_once(
            ((name.upper() if name.lower() in ("cpu", "gpu") else name, float(value)) for name, value in pairs), fix
        )
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a bundle like CPU=4 GPU=1") from None


def read_selector(labels: Iterable[str]) -> dict[str, str]:
    try:
        pairs = [pair for label in labels for pair in _pairs(label)]
    except ValueError:
        raise click.BadParameter("give each --label like zone=a, or for several values 'zone=in(a,b)'") from None
    return _each_once(pairs, "for either value, write --label 'zone=in(a,b)'")


def _pairs(text: str) -> list[tuple[str, str]]:
    found = [_PAIR.fullmatch(word) for word in _WORD.findall(re.sub(r"\s*=\s*", "=", text))]
    if not found or not all(found):
        raise ValueError(text)
    return [(pair[1], pair[2]) for pair in found if pair]


def _each_once(pairs: Iterable[tuple[str, Value]], fix: str) -> dict[str, Value]:
    values: dict[str, Value] = {}
    for name, value in pairs:
        if values.setdefault(name, value) != value:
            raise click.BadParameter(f"{name!r} has two values; {fix}")
    return values
