"""Undo `attach` in a file, and keep what the user has changed since."""

from typing import Any

from nodekeeper_server.attach.editing import Changes, rewrite_documents
from nodekeeper_server.attach.kuberay import is_manifest
from nodekeeper_server.attach.ray_up import is_ray_up_file
from nodekeeper_server.attach.record import restore
from nodekeeper_server.attach.reverse_diff import describe

_NO_RECORD = "has no comment for `detach`, which release 1.1.0 did not write"
_UNKNOWN_IN_MANIFEST = (
    f"{_NO_RECORD}, so it is not known whether it autoscaled before; "
    "enableInTreeAutoscaling, autoscalerOptions.version and any other value that `attach` set stay as they are"
)
_UNKNOWN_IN_RAY_UP = f"{_NO_RECORD}; if `attach` wrote out Ray's default commands, they stay, and do what they did"


def detach_text(original: str, name: str) -> tuple[str, Changes]:
    """`name` is for messages. `Changes.made` is empty if the text is not attached."""
    changes = Changes()

    def detach(text: str, document: Any) -> str:
        restored = restore(text, document)
        changes.known |= restored.text != text or is_manifest(document) or is_ray_up_file(document)
        title = _title(document)
        undone = list(describe(document, restored.document))
        if not undone and restored.text != text:
            undone = ["the comment for `detach`: taken out"]
        changes.made += [f"{title}: {words}" if title else words for words in undone]
        for path in restored.left:
            changes.notes.append(f"{title or name}: {path} has been changed since `attach`, and stays as it is")
        if restored.partial and undone:
            changes.notes.append(f"{title} {_UNKNOWN_IN_MANIFEST}" if title else f"{name} {_UNKNOWN_IN_RAY_UP}")
        return restored.text

    return rewrite_documents(original, name, detach), changes


def _title(document: dict[str, Any]) -> str:
    """Empty for a `ray up` file."""
    metadata = document["metadata"] if isinstance(document.get("metadata"), dict) else {}
    return f"{document.get('kind', '')} {metadata.get('name') or metadata.get('generateName') or ''}".strip()
