"""Read YAML as people save it: any line ending, a BOM, UTF-16, or tabs for indentation."""

import codecs
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from service.config.scalars import RaysLoader
from service.errors import SetupError

_MERGE_TAG = "tag:yaml.org,2002:merge"
_NO_BREAK_SPACE = re.compile(r" *(?:-? ?[^\s#]+:|-)?\xa0")


def read_text(path: Path, keep_bom: bool = False) -> str:
    """`keep_bom` is for a file that is written back, which is always done in UTF-8."""
    try:
        raw = path.read_bytes()
        wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return raw.decode("utf-16" if wide else "utf-8" if keep_bom else "utf-8-sig")
    except OSError as error:
        raise SetupError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise SetupError(f"{path}, line {line}: not UTF-8 text; save the file as UTF-8") from None


def read_yaml(path: Path, loader: type[RaysLoader]) -> Any:
    text = read_text(path)
    # Text pasted from a web page is often indented with no-break spaces.
    text = re.sub(r"(?m)^[ \xa0]+", lambda found: " " * len(found[0]), re.sub(r"\r\n?", "\n", text))
    try:
        return _parse(text, loader)
    except yaml.YAMLError as error:
        first_error = error
    # YAML forbids tabs between tokens. They are replaced only now, as a script may need its own.
    # Among spaces, too wide a guess at a tab's width fails to parse, where too narrow a one may misread.
    for width in (8, 4, 2) if "\t" in text else ():
        with suppress(yaml.YAMLError):
            return _parse(_without_tabs(text, width), loader)
    raise SetupError(describe_error(path, first_error))


def _parse(text: str, loader: type[RaysLoader]) -> Any:
    refuse_repeated_keys(yaml.compose(text, yaml.SafeLoader), set())
    return yaml.load(text, loader)


def _without_tabs(text: str, width: int) -> str:
    text = re.sub(r"(?m)^[ \t]+", lambda found: found[0].expandtabs(width), text)
    return re.sub(r"(?m)(?<=[:,-])[ ]*\t[ \t]*|[ \t]+(?=#|$)", " ", text)


def refuse_repeated_keys(node: yaml.Node | None, visited: set[int]) -> None:
    """PyYAML would keep the last one and silently lose the first."""
    if id(node) in visited:
        return
    visited.add(id(node))
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            refuse_repeated_keys(item, visited)
    elif isinstance(node, yaml.MappingNode):
        seen = set()
        for key, value in node.value:
            if key.tag != _MERGE_TAG and str(key.value) in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"the key {key.value!r} appears twice; merge them", problem_mark=key.start_mark
                )
            seen.add(str(key.value))
            refuse_repeated_keys(value, visited)


def describe_error(path: Path | str, error: yaml.YAMLError) -> str:
    # PyYAML's own message quotes the line, which may hold a secret.
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        lines = (error.problem_mark.buffer or "").splitlines()[: error.problem_mark.line + 1]
        # It looks like a space, and PyYAML stumbles only further on.
        odd = next((number for number, line in enumerate(lines, 1) if _NO_BREAK_SPACE.match(line)), None)
        cause = f"; line {odd} has a no-break space in place of a space" if odd else ""
        return f"{path}, line {error.problem_mark.line + 1}: not valid YAML: {error.problem}{cause}"
    return f"{path}: not valid YAML: it contains a control character"
