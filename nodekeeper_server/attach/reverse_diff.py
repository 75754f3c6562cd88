"""A diff that turns an edited document back into its original, and still applies after later edits by hand.

It is a tree of the document's own keys. An item of a list goes by its name, so it is found wherever it has moved.
A leaf is one of:

    [now]               this was added
    [now, was]          this was overwritten
    [null, was, place]  this is missing, and stood at that place

`now` is a fingerprint, and a value that no longer has it is the user's.
"""

import hashlib
import json
from collections.abc import Iterator
from typing import Any

# This key records that a list or a mapping was empty or null before, and which of the two.
_WHEN_EMPTY = "(empty)"
_ABSENT: Any = object()


def reverse_diff(now: Any, was: Any) -> dict[str, Any]:
    """The diff from `now` back to `was`, which are two mappings or two lists."""
    nows, wases = _labelled(now), _labelled(was)
    tree: dict[str, Any] = {}
    for label, part in nows.items():
        old = wases.get(label, _ABSENT)
        if old == part:
            continue
        if old is _ABSENT and (isinstance(now, list) or not _has_parts(part, old)):
            tree[label] = [_fingerprint(part)]
        elif not _has_parts(part, old):
            tree[label] = [_fingerprint(part), old]
        else:
            tree[label] = reverse_diff(part, type(part)() if old is _ABSENT else old or type(part)())
            tree[label] |= {} if old else {_WHEN_EMPTY: [old]}
    # Removed items come last, as their positions are right only once the added ones are gone.
    return tree | {label: [None, part, place] for place, (label, part) in enumerate(wases.items()) if label not in nows}


def apply_diff(now: Any, tree: dict[str, Any], left: list[str], path: str = "") -> Any:
    """Returns a restored copy. The paths of values that the user has changed since are added to `left`."""
    parts = _labelled(now)
    for label, step in tree.items():
        part = parts.get(label, _ABSENT)
        if label == _WHEN_EMPTY:
            continue
        if isinstance(step, dict):
            if isinstance(part, dict | list):
                parts[label] = apply_diff(part, step, left, f"{path}{label}.")
                if not parts[label]:
                    parts[label] = step.get(_WHEN_EMPTY, [_ABSENT])[0]
            elif isinstance(now, list):
                # It may have been renamed.
                left.append(f"{path}{label}")
        elif step[0] is None:
            _, was, place = step
            if part is _ABSENT:
                entries = [entry for entry in parts.items() if entry[1] is not _ABSENT]
                parts = dict([*entries[:place], (label, was), *entries[place:]])
            elif isinstance(part, dict | list) and type(part) is type(was):
                parts[label] = apply_diff(part, reverse_diff(type(was)(), was), left, f"{path}{label}.")
        elif part is not _ABSENT:
            was = step[1] if step[1:] else _ABSENT
            if _fingerprint(part) == step[0]:
                parts[label] = was
            elif part != was:
                left.append(f"{path}{label}")
    parts = {label: part for label, part in parts.items() if part is not _ABSENT}
    return parts if isinstance(now, dict) else list(parts.values())


def describe(now: Any, was: Any, path: str = "") -> Iterator[str]:
    """Describe each difference in words, without the values, which may be secret."""
    nows, wases = _labelled(now), _labelled(was)
    for label in nows | wases:
        part, old = nows.get(label, _ABSENT), wases.get(label, _ABSENT)
        if part == old:
            continue
        if old is _ABSENT:
            yield f"{path}{label}: taken out"
        elif type(part) is type(old) and (isinstance(old, dict) or (isinstance(old, list) and all(map(_name, part)))):
            yield from describe(part, old, f"{path}{label}.")
        elif old and isinstance(part, list):
            yield f"{path}{label}: what `attach` added is taken out"
        else:
            yield f"{path}{label}: as it was before `attach`"


def _has_parts(now: Any, was: Any) -> bool:
    """Whether a value is restored part by part, and not as a whole."""
    is_new = was is _ABSENT or was is None
    if not isinstance(now, dict | list) or not (is_new or type(was) is type(now)):
        return False
    if isinstance(now, dict):
        return True
    # A new list of commands is undone as a whole, since half of it would be useless.
    if is_new:
        return all(isinstance(item, dict) for item in now)
    # Restore the list whole if an unnamed item changed, or its old and new forms would both end up in it.
    labels = [label for label, item in _labelled(was).items() if not _name(item) or label in _labelled(now)]
    return labels == [label for label in _labelled(now) if label in labels]


def _labelled(container: Any) -> dict[str, Any]:
    if isinstance(container, dict):
        return dict(container)
    parts = {}
    for item in container:
        label = _name(item) or _digest(item)
        while label in parts:
            label += "'"
        parts[label] = item
    return parts


def _name(item: Any) -> str:
    if not isinstance(item, dict):
        return ""
    name = item.get("groupName") or item.get("name")
    return name if isinstance(name, str) else _name(item.get("metadata"))


def _fingerprint(value: Any) -> Any:
    return value if isinstance(value, int | str) and len(str(value)) < 8 else _digest(value)


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]
