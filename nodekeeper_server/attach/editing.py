"""Edit a YAML file as plain data, and say what was changed."""

import json
from collections.abc import Callable
from copy import deepcopy
from itertools import pairwise
from typing import Any

import yaml

from nodekeeper_server.attach.record import restore, with_record
from nodekeeper_server.attach.spans import line_ending, read_documents, start_of, without_last_ending
from nodekeeper_server.attach.splicing import splice
from service.config.yaml_text import describe_error, refuse_repeated_keys
from service.errors import SetupError

_BOM = "\ufeff"


class Changes:
    """Edits parsed YAML, and records a description of each edit that changed something."""

    def __init__(self) -> None:
        self.made: list[str] = []
        self.notes: list[str] = []
        # Whether any document was of a known kind.
        self.known = False

    def set(self, container: Any, key: str | int, value: Any, words: str) -> None:
        if (container[key] if isinstance(key, int) else container.get(key)) != value:
            container[key] = value
            self.made.append(words)

    def insert(self, items: list[Any], index: int, value: Any, words: str) -> None:
        items.insert(index, value)
        self.made.append(words)


def section(parent: Any, key: str, kind: type) -> Any:
    """The list or mapping under a key, made if there is none."""
    if parent.get(key) is None:
        parent[key] = kind()
    if not isinstance(parent[key], kind):
        raise SetupError(f"{key}: must be {'a list' if kind is list else 'a mapping'}")
    return parent[key]


def edit_text(original: str, name: str, edit: Callable[[Any, Changes], bool]) -> tuple[str, Changes]:
    """`edit` changes a document in place, and says whether it is one of its kind. `name` is for messages."""
    changes = Changes()

    def attach(text: str, document: Any) -> str:
        changes.known |= edit(wanted := deepcopy(document), changes)
        if wanted == document:
            return text
        # Through JSON, as a part that `edit` put in two places would be written as an anchor.
        edited = splice(text, [document], [wanted := json.loads(json.dumps(wanted))])
        if _is_json(text):
            changes.notes.append("JSON has no comments, so `detach` will not know the values that were there before")
            return edited
        return with_record(edited, wanted, restore(text, document))

    return rewrite_documents(original, name, attach), changes


def rewrite_documents(original: str, name: str, rewrite: Callable[[str, Any], str]) -> str:
    """`rewrite` gets the text and the data of each document that is a mapping. Each text ends with a line break."""
    text = original.removeprefix(_BOM)
    is_open = not text.endswith(("\n", "\r"))
    text += line_ending(text, len(text)) * is_open
    try:
        for node in yaml.compose_all(text, yaml.SafeLoader):
            refuse_repeated_keys(node, set())
        if not (documents := read_documents(text)):
            return original
        events = yaml.parse(text, yaml.SafeLoader)
        starts = [start_of(event) for event in events if isinstance(event, yaml.DocumentStartEvent)]
        text = "".join(
            rewrite(text[start:end], document) if isinstance(document, dict) else text[start:end]
            for (start, end), document in zip(pairwise([0, *starts[1:], len(text)]), documents, strict=True)
        )
    except yaml.YAMLError as error:
        raise SetupError(describe_error(name, error)) from None
    except (SetupError, ValueError) as error:
        raise SetupError(f"{name}: {error}") from None
    return _BOM * original.startswith(_BOM) + (without_last_ending(text) if is_open else text)


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True
