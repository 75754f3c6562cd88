"""Undo `attach` in a file."""

from typing import Any

from api.attach.editing import Changes, edit_text
from api.attach.kuberay import is_manifest
from api.attach.ray_up import is_ray_up_file


def detach_text(original: str, name: str) -> tuple[str, Changes]:
    """`name` is for messages. `Changes.made` is empty if the text is not attached."""

    def undo(document: Any, changes: Changes) -> bool:
        return is_manifest(document) or is_ray_up_file(document)

    return edit_text(original, name, undo)
