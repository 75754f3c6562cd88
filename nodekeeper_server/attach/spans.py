"""Where each value of a YAML text is written, and where its lines end."""

import json
import re
from bisect import bisect_right
from dataclasses import dataclass, field
from typing import Any

import yaml

from service.config.scalars import DatelessLoader

LINE_END = re.compile(r"\r\n|\r|\n")


@dataclass
class Span:
    """Where a value is written. For an alias, `target` is the value that it names."""

    start: int
    end: int
    # The end of the nearest dash or colon before the value.
    lead: int = 0
    # Whether it stands in brackets, at any depth.
    in_flow: bool = False
    # A scalar's quote or block sign, or "flow" for a list or a mapping in brackets.
    style: str | None = None
    is_scalar: bool = False
    # Its children. In a mapping, keys and values alternate.
    parts: list["Span"] = field(default_factory=list)
    text: str = ""
    target: "Span | None" = None

    @property
    def own_values(self) -> dict[str, "Span"]:
        """Of a mapping, without those that `<<` merges into it."""
        return {key.text: value for key, value in zip(self.parts[::2], self.parts[1::2], strict=True)}

    def value_of(self, key: str) -> "Span | None":
        if self.target:
            return self.target.value_of(key)
        own = self.own_values
        if key in own or "<<" not in own:
            return own.get(key)
        merged = own["<<"]
        return next(filter(None, (span.value_of(key) for span in ([merged] if merged.target else merged.parts))), None)

    def leaves(self) -> list["Span"]:
        """Its scalars and aliases, at any depth."""
        return [self] if self.is_scalar or self.target else [leaf for part in self.parts for leaf in part.leaves()]


def read_spans(text: str) -> list[Span]:
    """One for each document."""
    tokens = yaml.scan(text, yaml.SafeLoader)
    leads = [
        0,
        *(token.end_mark.index for token in tokens if isinstance(token, yaml.BlockEntryToken | yaml.ValueToken)),
    ]
    open_spans, anchors = [Span(0, 0)], dict[str, Span]()
    for event in yaml.parse(text, yaml.SafeLoader):
        assert event.end_mark
        start, end, parent = start_of(event), event.end_mark.index, open_spans[-1]
        if isinstance(event, yaml.CollectionEndEvent):
            open_spans.pop().end = end if parent.style == "flow" else parent.parts[-1].end
        elif isinstance(event, yaml.NodeEvent):
            span = Span(start, end, leads[bisect_right(leads, start) - 1], parent.style == "flow")
            parent.parts.append(span)
            if isinstance(event, yaml.AliasEvent):
                span.target = anchors[event.anchor or ""]
                continue
            anchors[event.anchor or ""] = span
            if isinstance(event, yaml.ScalarEvent):
                span.style, span.is_scalar, span.text = event.style, True, event.value
                # The blank lines after a block are part of it only if it says `|+`.
                keeps_lines = re.match(r"[|>]\d?\+", written := text[start:end])
                span.end = start + len(without_last_ending(written) if keeps_lines else written.rstrip())
            else:
                if getattr(event, "flow_style", False):
                    span.start, span.style = end - 1, "flow"
                open_spans.append(span)
    return open_spans[0].parts


def start_of(event: yaml.Event) -> int:
    assert event.start_mark
    return event.start_mark.index


def read_documents(text: str) -> list[Any]:
    """Round-trip through JSON, so that YAML aliases become separate copies."""
    return list(json.loads(json.dumps(list(yaml.load_all(text, DatelessLoader)), default=str, skipkeys=True)))


def reads_as(text: str, documents: list[Any]) -> bool:
    try:
        return read_documents(text) == documents
    except yaml.YAMLError:
        return False


def line_start(text: str, place: int) -> int:
    return max(text.rfind("\n", 0, place), text.rfind("\r", 0, place)) + 1


def line_end(text: str, place: int) -> int:
    return found.start() if (found := LINE_END.search(text, place)) else len(text)


def line_ending(text: str, place: int) -> str:
    """How the line at that place ends, or else the last line that has an end."""
    return found[0] if (found := LINE_END.search(text, place)) else ["\n", *LINE_END.findall(text)][-1]


def without_last_ending(text: str) -> str:
    return text.removesuffix("\n").removesuffix("\r")
