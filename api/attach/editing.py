"""Edit a YAML file as plain data, and say what was changed."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from api.attach.splicing import splice
from service.config.scalars import DatelessLoader
from service.config.yaml_text import describe_error, read_text, refuse_repeated_keys
from service.errors import SetupError


class Changes:
    """Makes changes to parsed YAML, and says which were any."""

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


def edit_file(path: Path, edit: Callable[[Any, Changes], bool]) -> tuple[str, Changes]:
    text, changes = edit_text(read_text(path), str(path), edit)
    if not changes.known:
        raise SetupError(f"{path} is neither a `ray up` file nor a RayCluster, RayJob or RayService")
    return text, changes


def edit_text(original: str, name: str, edit: Callable[[Any, Changes], bool]) -> tuple[str, Changes]:
    """`edit` changes a document in place, and says whether it is one of its kind. `name` is for messages."""
    changes = Changes()
    text = original.replace("\r\n", "\n")
    try:
        for node in yaml.compose_all(text, yaml.SafeLoader):
            refuse_repeated_keys(node, set())
        before, wanted = _documents(text), _documents(text)
        known = [edit(document, changes) for document in wanted if isinstance(document, dict)]
        changes.known = any(known)
    except yaml.YAMLError as error:
        raise SetupError(describe_error(name, error)) from None
    except (SetupError, ValueError) as error:
        raise SetupError(f"{name}: {error}") from None
    edited = splice(text, before, wanted)
    try:
        as_wanted = _documents(edited) == wanted
    except yaml.YAMLError:
        as_wanted = False
    if not as_wanted:
        raise SetupError(f"{name}: a part that must change is shared through a YAML anchor; write it out in each place")
    return edited.replace("\n", "\r\n") if "\r\n" in original else edited, changes


def _documents(text: str) -> list[Any]:
    """Through JSON, which leaves no part shared."""
    return list(json.loads(json.dumps(list(yaml.load_all(text, DatelessLoader)), default=str, skipkeys=True)))
