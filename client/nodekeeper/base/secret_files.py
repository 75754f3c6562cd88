"""Secrets are kept in files, and read on each use, so that a rotated one needs no reload."""

from pathlib import Path


def read_secret(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace").strip()
