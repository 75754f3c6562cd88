import os
from pathlib import Path


def replace_file(file: Path, content: bytes, mode: int) -> None:
    """Write by renaming, so that a full disk cannot leave half a file."""
    draft = file.with_name(f".{file.name}.{os.getpid()}")
    try:
        draft.touch(mode, exist_ok=False)
        draft.write_bytes(content)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
