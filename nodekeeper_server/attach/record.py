"""The comment that `attach` leaves for `detach`: how the original differs from a trial detach of the result."""

import json
import re
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from typing import Any

from pydantic import BaseModel, RootModel

from nodekeeper_server.attach.marks import is_marked, without_ours
from nodekeeper_server.attach.reverse_diff import apply_diff, reverse_diff
from nodekeeper_server.attach.spans import LINE_END, line_ending, read_spans, reads_as, without_last_ending
from nodekeeper_server.attach.splicing import splice
from service.errors import SetupError

COMMENT = "# For `nodekeeper detach`: "
_LINE_START = r"(?<![^\r\n])"
_RECORD = re.compile(rf"{_LINE_START}{COMMENT}([^\r\n]*)(?:{LINE_END.pattern})")


class _Tree(RootModel[dict[str, "_Tree | tuple[Any] | tuple[int | str, Any] | tuple[None, Any, int]"]]):
    pass


class _Record(BaseModel):
    # The reverse diff, in the format of reverse_diff.py.
    values: dict[str, Any] = {}
    # Lines whose formatting differs: the restored text, how many equal lines precede it, and the original.
    lines: list[tuple[str, int, str]] = []
    # The document was attached already, and had no record.
    partial: bool = False


@dataclass
class Restored:
    text: str
    document: Any
    # Whether some of what `attach` did is not known.
    partial: bool = False
    # The paths of values that `attach` wrote, and that stay because they have been changed since.
    left: list[str] = field(default_factory=list)


def restore(text: str, document: Any) -> Restored:
    """One document without what `attach` did to it. Its text ends with a line break."""
    found, text = _RECORD.findall(text), _RECORD.sub("", text)
    # An unattached document is left alone, even if another document's comment has ended up in it.
    if not is_marked(document):
        return Restored(text, document)
    return _restore(text, document, _read(found[-1]) if found else _guess(text, document))


def with_record(text: str, document: Any, original: Restored) -> str:
    """Append the comment for `detach` to one attached document."""
    text = _RECORD.sub("", text)
    record = _Record(values=reverse_diff(without_ours(document), original.document), partial=original.partial)
    record.lines = _respellings(_restore(text, document, record).text, original.text)
    return text + COMMENT + json.dumps(record.model_dump(exclude_defaults=True)) + line_ending(text, len(text))


def _read(written: str) -> _Record:
    try:
        record = _Record.model_validate(json.loads(written))
        _Tree.model_validate(record.values)
    except ValueError:
        raise SetupError(f"the comment '{COMMENT}...' is damaged; put it back as it was, or delete it") from None
    return record


def _restore(text: str, document: Any, record: _Record) -> Restored:
    left: list[str] = []
    wanted = apply_diff(without_ours(document), record.values, left)
    text = respelled = splice(text, [document], [wanted])
    for lines, skipped, original in reversed(record.lines):
        for found in _occurrences(lines, respelled)[skipped : skipped + 1]:
            respelled = respelled[: found.start()] + original + respelled[found.end() :]
    return Restored(respelled if record.lines and reads_as(respelled, [wanted]) else text, wanted, record.partial, left)


def _guess(text: str, document: dict[str, Any]) -> _Record:
    """Without a record: `attach` writes no brackets, so a key with them, like `file_mounts: {}`, was there before."""
    (root,) = read_spans(text)
    keys = [key for key, span in root.own_values.items() if span.style == "flow" and not span.in_flow]
    emptied = {key: type(value)() for key, value in document.items() if key in keys}
    return _Record(values=reverse_diff({}, emptied), partial=True)


def _respellings(text: str, original: str) -> list[tuple[str, int, str]]:
    lines, originals = (re.findall(rf"[^\r\n]*(?:{LINE_END.pattern})", whole) for whole in (text, original))
    found = []
    for kind, first, after, own_first, own_after in SequenceMatcher(None, lines, originals, False).get_opcodes():
        if kind == "equal":
            continue
        if kind != "replace" and first:
            first, own_first = first - 1, own_first - 1
        now, was = "".join(lines[first:after]), "".join(originals[own_first:own_after])
        # Without the last line's ending they are still found once git has converted the file.
        if now.strip() and LINE_END.findall(now)[-1:] == LINE_END.findall(was)[-1:]:
            now, was = without_last_ending(now), without_last_ending(was)
        place = len("".join(lines[:first]))
        found.append((now, sum(other.start() < place for other in _occurrences(now, text)), was))
    return found


def _occurrences(lines: str, text: str) -> list[re.Match[str]]:
    return list(re.finditer(rf"{_LINE_START}{re.escape(lines)}(?:{_LINE_START}|(?=[\r\n]))", text))
