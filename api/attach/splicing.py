"""Write additions and changes into YAML's own text, and leave every other byte as it is.

The libraries that load and dump with comments drop some, such as those in Ray's `file_mounts: { ... }`, and re-indent.
"""

import json
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from typing import Any

import yaml

# From where to where, and what goes there.
_Edit = tuple[int, int, str]


class _Dumper(yaml.SafeDumper):
    """Also quotes the words that are text to PyYAML, but a number or a truth value to Kubernetes."""


_Dumper.add_implicit_resolver("!not-text", re.compile(r"(?i)(?:[yn]|0o[0-7]+|[-+]?[0-9._]+(?:e[-+]?[0-9]+)?)$"), None)


@dataclass
class _Span:
    """Where a value is written. For an alias, `target` is the value that it names."""

    start: int
    end: int
    # A scalar's quote or block sign, or "flow" for a list or a mapping in brackets.
    style: str | None = None
    is_scalar: bool = False
    parts: list["_Span"] = field(default_factory=list)
    text: str = ""
    target: "_Span | None" = None

    def value_of(self, key: str) -> "_Span | None":
        if self.target:
            return self.target.value_of(key)
        own = {name.text: value for name, value in zip(self.parts[::2], self.parts[1::2], strict=True)}
        if key in own or "<<" not in own:
            return own.get(key)
        merged = own["<<"]
        return next(filter(None, (span.value_of(key) for span in ([merged] if merged.target else merged.parts))), None)


def splice(text: str, before: list[Any], wanted: list[Any]) -> str:
    """For documents from which nothing was removed. A change to an alias is made at its anchor."""
    documents = zip(_spans(text), before, wanted, strict=True)
    edits = dict.fromkeys(edit for span, old, new in documents for edit in _edits(text, span, old, new, False))
    # Of several at one place, the innermost was found first, and must end up first.
    for start, end, new_text in sorted(edits, key=lambda edit: edit[0])[::-1]:
        text = text[:start] + new_text + text[end:]
    return text


def _spans(text: str) -> list[_Span]:
    open_spans, anchors = [_Span(0, 0)], dict[str, _Span]()
    for event in yaml.parse(text, yaml.SafeLoader):
        assert event.start_mark and event.end_mark
        start, end = event.start_mark.index, event.end_mark.index
        if isinstance(event, yaml.CollectionEndEvent):
            span = open_spans.pop()
            span.end = end if span.style == "flow" else span.parts[-1].end
        elif isinstance(event, yaml.AliasEvent):
            open_spans[-1].parts.append(_Span(start, end, target=anchors[event.anchor or ""]))
        elif isinstance(event, yaml.NodeEvent):
            if isinstance(event, yaml.ScalarEvent):
                span = _Span(start, start + len(text[start:end].rstrip()), event.style, True, text=event.value)
            else:
                in_brackets = getattr(event, "flow_style", False)
                span = _Span(end if in_brackets else start, end, "flow" if in_brackets else None)
            open_spans[-1].parts.append(span)
            anchors[event.anchor or ""] = span
            open_spans += [] if span.is_scalar else [span]
    return open_spans[0].parts


def _edits(text: str, span: _Span, old: Any, new: Any, in_flow: bool) -> Iterator[_Edit]:
    if old == new:
        return
    if span.target:
        yield from _edits(text, span.target, old, new, True)
    elif isinstance(old, dict) and isinstance(new, dict):
        yield from _in_mapping(text, span, old, new)
    elif isinstance(old, list) and isinstance(new, list):
        yield from _in_list(text, span, old, new)
    elif span.style in ("|", ">") and isinstance(new, str) and (inserted := _insertion(text, span, old, new)):
        yield inserted
    else:
        written = _json(new) if in_flow or not isinstance(new, str) or "\n" in new else _block([new], 0)[3:]
        yield span.start - (span.style == "flow"), span.end, " " * (span.start == span.end) + written


def _in_mapping(text: str, span: _Span, old: dict[str, Any], new: dict[str, Any]) -> Iterator[_Edit]:
    if old.keys() - new.keys():
        # Only a variable's `value` that becomes a `valueFrom`, or the reverse.
        yield span.start - (span.style == "flow"), span.end, _json(new)
        return
    for key in old:
        if value := span.value_of(key):
            yield from _edits(text, value, old[key], new[key], span.style == "flow")
    if added := {key: value for key, value in new.items() if key not in old}:
        if span.style == "flow":
            yield _between_brackets(span, len(span.parts), _json(added)[1:-1])
        else:
            yield _after_line(text, span.end, _block(added, _column(text, span.parts[0].start)))


def _in_list(text: str, span: _Span, old: list[Any], new: list[Any]) -> Iterator[_Edit]:
    matcher = SequenceMatcher(None, list(map(_json, old)), list(map(_json, new)), autojunk=False)
    for _, first, after, new_first, new_after in matcher.get_opcodes():
        fresh, at = new[new_first:new_after], first
        for index in range(first, after):
            # An item that was changed stands among new ones, and is the one that is most like its old self.
            likeness = [
                SequenceMatcher(None, _json(old[index]), _json(item)).ratio()
                for item in fresh[: len(fresh) - (after - index) + 1]
            ]
            skipped = likeness.index(max(likeness)) if len(likeness) > 1 else 0
            yield from _new_items(text, span, index, fresh[:skipped])
            yield from _edits(text, span.parts[index], old[index], fresh[skipped], span.style == "flow")
            fresh, at = fresh[skipped + 1 :], index + 1
        yield from _new_items(text, span, at, fresh)


def _new_items(text: str, span: _Span, index: int, items: list[Any]) -> Iterator[_Edit]:
    if not items:
        return
    if span.style == "flow":
        yield _between_brackets(span, index, _json(items)[1:-1])
        return
    dash = text.rindex("-", 0, span.parts[0].start)
    written = _block(items, column := _column(text, dash))
    yield (
        _after_line(text, span.parts[index - 1].end, written)
        if index
        else (dash, dash, f"{written.lstrip()}\n{' ' * column}")
    )


def _between_brackets(span: _Span, index: int, written: str) -> _Edit:
    if index:
        return span.parts[index - 1].end, span.parts[index - 1].end, f", {written}"
    return span.start, span.start, written + ", " * bool(span.parts)


def _insertion(text: str, span: _Span, old: str, new: str) -> _Edit | None:
    """Words that were put into a block of text go after the same word of the block."""
    kept = old[: next((index for index, letter in enumerate(old) if new[index : index + 1] != letter), None)].rstrip()
    added = new[len(kept) : len(new) - len(old) + len(kept)]
    if not (kept and added) or kept + added + old[len(kept) :] != new:
        return None
    word, at = kept.split()[-1], text.index("\n", span.start)
    for _ in range(kept.count(word)):
        at = text.index(word, at) + len(word)
    return at, at, added


def _after_line(text: str, place: int, written: str) -> _Edit:
    end = len(text) if (found := text.find("\n", place)) < 0 else found
    return end, end, written


def _column(text: str, place: int) -> int:
    return place - text.rfind("\n", 0, place) - 1


def _block(value: Any, column: int) -> str:
    """Starts with a line break."""
    written = yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=float("inf"))
    return "\n" + textwrap.indent(written.rstrip("\n"), " " * column)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
