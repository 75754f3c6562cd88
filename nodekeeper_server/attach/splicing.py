"""Edit YAML as text, leaving every other byte as it is. Round-trip libraries drop comments and re-indent."""

import json
import re
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from difflib import SequenceMatcher
from typing import Any

import yaml

from nodekeeper_server.attach.spans import (
    LINE_END,
    Span,
    line_end,
    line_ending,
    line_start,
    read_spans,
    reads_as,
    start_of,
)
from service.errors import SetupError

# From where to where, and what goes there.
_Edit = tuple[int, int, str]
_COMMENT_LINE = re.compile(r"[\r\n] *(#[^\r\n]*)")
_COMMA = re.compile(r"\s*,(?: (?!#))?")


class _Dumper(yaml.SafeDumper):
    """Also quotes the words that are text to PyYAML, but a number or a truth value to Kubernetes."""


_Dumper.add_implicit_resolver("!not-text", re.compile(r"(?i)(?:[yn]|0o[0-7]+|[-+]?[0-9._]+(?:e[-+]?[0-9]+)?)$"), None)


def splice(text: str, before: list[Any], wanted: list[Any]) -> str:
    """Given the text's documents, and what they should be. A change to an alias is made at its anchor."""
    if before == wanted:
        return text
    spans, edited = read_spans(text), text
    documents = zip(spans, before, wanted, strict=True)
    edits = dict.fromkeys(edit for span, old, new in documents for edit in _edits(text, span, old, new))
    # Apply from the end. Of several edits at one position, the innermost was found first, and must end up first.
    for start, end, written in sorted(edits, key=lambda edit: edit[:2])[::-1]:
        edited = edited[:start] + written.replace("\n", line_ending(text, start)) + edited[end:]
    if reads_as(edited, wanted):
        return edited
    for target in (leaf.target for span in spans for leaf in span.leaves() if leaf.target):
        if any(start <= line_end(text, target.end) and end >= target.start for start, end, _ in edits):
            raise SetupError("a part that must change is shared through a YAML anchor; write it out in each place")
    raise SetupError("a part that must change is in a form of YAML that cannot be edited; write it as `key: value`")


def _edits(text: str, span: Span, old: Any, new: Any) -> Iterator[_Edit]:
    if old == new:
        return
    if span.target:
        yield from _edits(text, span.target, old, new)
    # Only flow style can be empty, so a block that loses all of its entries is replaced whole.
    elif isinstance(old, dict) and isinstance(new, dict) and (span.style or old.keys() & new.keys()):
        yield from _in_mapping(text, span, old, new)
    elif isinstance(old, list) and isinstance(new, list) and (span.style or new):
        yield from _in_list(text, span, old, new)
    elif isinstance(old, str) and isinstance(new, str) and (edit := _in_text(text, span, new)):
        yield edit
    elif span.in_flow:
        yield span.start, span.end, " " * (span.start == span.end) + _json(new)
    elif new is None:
        yield span.lead, span.end, ""
    else:
        written = _block([new], 0)[3:] if isinstance(new, str) and "\n" not in new else _json(new)
        in_place = span.style or (span.is_scalar and span.start < span.end)
        yield (span.start, span.end, written) if in_place else (span.lead, span.end, f" {written}")


def _in_mapping(text: str, span: Span, old: dict[str, Any], new: dict[str, Any]) -> Iterator[_Edit]:
    for key in old:
        if key in new and (value := span.value_of(key)):
            yield from _edits(text, value, old[key], new[key])
    pairs = list(zip(span.parts[::2], span.parts[1::2], strict=True))
    gone = [key.text in old and key.text not in new for key, _ in pairs]
    yield from _removals(text, span, [(key.start, value.end) for key, value in pairs], gone)
    if added := {key: value for key, value in new.items() if key not in old}:
        last = next((value for (_, value), goes in zip(pairs[::-1], gone[::-1], strict=True) if not goes), None)
        if span.style == "flow":
            yield _between_brackets(span, last, _json(added)[1:-1], more=False)
        else:
            yield _after_line(text, (last or span).end, _block(added, _column(text, span.parts[0].start)))


def _in_list(text: str, span: Span, old: list[Any], new: list[Any]) -> Iterator[_Edit]:
    kept = _pair_items(old, new)
    starts = [part.start if span.style else part.lead - 1 for part in span.parts]
    places = [(start, part.end) for start, part in zip(starts, span.parts, strict=True)]
    yield from _removals(text, span, places, [index not in kept for index in range(len(old))])
    previous, done = None, 0
    for index, new_index in [*kept.items(), (len(old), len(new))]:
        if items := new[done:new_index]:
            if span.style == "flow":
                yield _between_brackets(span, previous, _json(items)[1:-1], more=bool(kept))
            elif previous:
                yield _after_line(text, previous.end, _block(items, _column(text, starts[0])))
            elif (above := _end_of_line_above(text, starts[0])) is not None:
                yield above, above, _block(items, _column(text, starts[0]))
            else:
                column = _column(text, starts[0])
                yield starts[0], starts[0], f"{_block(items, column).lstrip()}\n{' ' * column}"
        if index in kept:
            previous, done = span.parts[index], new_index + 1
            yield from _edits(text, previous, old[index], new[new_index])


def _pair_items(old: list[Any], new: list[Any]) -> dict[int, int]:
    """From the old place of each item that stays, changed or not, to its new place."""
    if len(old) > len(new):
        return {index: new_index for new_index, index in _pair_items(new, old).items()}
    olds, news = ([json.dumps(item, sort_keys=True) for item in items] for items in (old, new))
    pairs = {}
    for _, first, after, at, new_after in SequenceMatcher(None, olds, news, autojunk=False).get_opcodes():
        after = min(after, first + new_after - at)
        for index in range(first, after):
            # Among inserted items, the changed one is taken to be the one most similar to the old item.
            if len(places := range(at, new_after - (after - index) + 1)) > 1:
                likeness = [SequenceMatcher(None, olds[index], news[place]).ratio() for place in places]
                at += likeness.index(max(likeness))
            pairs[index], at = at, at + 1
    return pairs


def _removals(text: str, span: Span, places: list[tuple[int, int]], gone: list[bool]) -> Iterator[_Edit]:
    """Takes entries out of a list or a mapping, with just the commas and line breaks that adding them brings."""
    # Whether removing the previous entry also removed the comma or the dash before this one.
    took_separator = False
    for index, (start, end) in enumerate(places):
        if not gone[index]:
            took_separator = False
        elif span.style == "flow":
            if index and not took_separator and text[places[index - 1][1] : start].strip() == ",":
                yield places[index - 1][1], end, ""
            else:
                comma = _COMMA.match(text, end)
                yield start, comma.end() if comma else end, ""
                took_separator = True
        elif not took_separator and (above := _end_of_line_above(text, start)) is not None:
            indent = " " * _column(text, start)
            yield above, line_end(text, end), "".join(f"\n{indent}{line}" for line in _comments(text, span, start, end))
        else:
            # It is on the first line, or on the line of a dash, where the next entry takes its place.
            yield start, places[index + 1][0], ""
            took_separator = True


def _comments(text: str, span: Span, start: int, end: int) -> list[str]:
    """The full-line comments in this range, such as an entry that the user has commented out."""
    found = _COMMENT_LINE.finditer(text, start, end)
    return [line[1] for line in found if not any(leaf.start <= line.start(1) < leaf.end for leaf in span.leaves())]


def _between_brackets(span: Span, previous: Span | None, written: str, more: bool) -> _Edit:
    if previous:
        return previous.end, previous.end, f", {written}"
    return span.start + 1, span.start + 1, written + ", " * more


def _in_text(text: str, span: Span, new: str) -> _Edit | None:
    """Changes words in a command where they stand, which keeps its quotes and its line breaks."""
    tail = len(_common_start(span.text[::-1], new[::-1]))
    old, changed = span.text[: len(span.text) - tail], new[: len(new) - tail]
    head = _common_start(old, changed).rstrip()
    if len(head.split()) < 2:
        return None
    removed = r"\s+".join(map(re.escape, re.split(r"\s+", old[len(head) :])))
    for found in re.compile(f"(?<={re.escape(head.split()[-1])}){removed}").finditer(text, span.start, span.end):
        with suppress(yaml.YAMLError):
            events = yaml.parse(text[: found.start()] + changed[len(head) :] + text[found.end() :], yaml.SafeLoader)
            scalars = (event for event in events if isinstance(event, yaml.ScalarEvent))
            if any(start_of(event) == span.start and event.value == new for event in scalars):
                return found.start(), found.end(), changed[len(head) :]
    return None


def _common_start(one: str, other: str) -> str:
    return one[: next((index for index, letter in enumerate(one) if other[index : index + 1] != letter), None)]


def _after_line(text: str, place: int, written: str) -> _Edit:
    return line_end(text, place), line_end(text, place), written


def _end_of_line_above(text: str, place: int) -> int | None:
    """None unless the place is the first on its line, and there is a line above."""
    start = line_start(text, place)
    if not start or text[start:place].strip():
        return None
    return start - len(LINE_END.findall(text[max(start - 2, 0) : start])[-1])


def _column(text: str, place: int) -> int:
    return place - line_start(text, place)


def _block(value: Any, column: int) -> str:
    """The value as block YAML, starting with a line break."""
    written = yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=float("inf"))
    return "\n" + textwrap.indent(written.rstrip("\n"), " " * column)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
