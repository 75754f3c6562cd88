"""Find secrets in a command's output: those that we know, and those that look like one."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain

from nodekeeper.base.secret_files import read_secret
from nodekeeper.base.terminal import COLOUR, plain
from nodekeeper.executor.access import Access

_MASK = "***"
_SECRET_NAME = r"(?:token|secret|password|passwd|(?:api|access|private)[_-]?key)"
_VALUE = r"""(?P<secret>(?<=")[^"\n]+|(?<=')[^'\n]+|[^\s"';]+)"""
_ASSIGNMENT = re.compile(rf"""(?i){_SECRET_NAME}(?:[_-]?key)?["']?[ \t]{{0,8}}[=:][ \t]{{0,8}}["']?{_VALUE}""")
_FLAG = re.compile(rf"""(?i)--[\w-]{{0,40}}{_SECRET_NAME} +["']?{_VALUE}""")
_NAME_WORDS = ("token", "secret", "passw", "key")
# A pattern takes milliseconds over a full tail, so it runs only on text that has one of its words.
_LOOKS_SECRET = (
    (_NAME_WORDS, _ASSIGNMENT),
    (_NAME_WORDS, _FLAG),
    (("bearer ", "basic "), re.compile(r"(?i)(?:\bbearer |authorization: basic )(?P<secret>[\w.~+/=-]{8,})")),
    (("@",), re.compile(r"://[^\s/:@]{0,200}:(?P<secret>[^\s/@]{1,500})(?=@)")),
    (
        ("nk_", "hf_", "ghp_", "gho_", "ghs_", "akia", "asia"),
        re.compile(r"\b(?P<secret>nk_[\w-]{30,}|hf_\w{30,}|gh[pos]_\w{30,}|A[KS]IA[A-Z0-9]{16})"),
    ),
    (("private key",), re.compile(r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----\s*(?P<secret>.*?)(?=-----END|\Z)")),
)
# Words that follow "token:" in error messages, and are not masked. Any other word may be a weak password.
_EXPLANATION = re.compile(
    r"(?i)(?:expired|invalid|missing|revoked|malformed|incorrect|wrong|bad|empty|unset|unknown|unexpected|required"
    r"|unauthori[sz]ed|forbidden|denied|rejected|refused|failed|error|timeout|timed|unable|cannot|could|none|null"
    r"|permission|access|connection|context|signature|authentication|credentials|token|command|file|too"
    r"|no|not|is|was|has|does|must|the|a|an|or|and|40[0134]|429|50[0234])[.,:!)]*"
)


def mask(rendered: str, known: Iterable[str]) -> str:
    """Search the text without its colour codes, which may split a secret, and put them back afterwards."""
    text = plain(rendered)
    pieces, colours, done = [], _colours(rendered), 0
    colour = next(colours, None)
    for start, end in (*_merged(_places(text, known)), (len(text), len(text))):
        while colour and colour[0] <= start:
            pieces += [text[done : colour[0]], colour[1]]
            done, colour = max(done, colour[0]), next(colours, None)
        pieces += [text[done:start], _MASK if start < end else ""]
        done = end
    return "".join(pieces)


def secrets_of(access: Access) -> list[str]:
    """The secrets that we know of and that a command could print."""
    secrets = [value for name, value in os.environ.items() if re.search(rf"(?i){_SECRET_NAME}$", name)]
    for path in access.secret_files:
        with suppress(OSError):
            secrets += [line for line in read_secret(path).splitlines() if "-----" not in line]
    commands = chain(access.install.commands, *access.install.commands_by_type.values())
    typed = [
        found["secret"] for command in commands for pattern in (_ASSIGNMENT, _FLAG) for found in _find(pattern, command)
    ]
    return [*access.secrets, *secrets, *typed]


def _find(pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    position = 0
    while found := pattern.search(text, position):
        lead = text[found.start() : found.start("secret")]
        if lead.endswith(" ") and "=" not in lead and _EXPLANATION.fullmatch(found["secret"]):
            # Search again from this word, which may itself name a secret, as in "bad secret: token: ...".
            position = found.start("secret")
        else:
            position = found.end()
            yield found


def _places(text: str, known: Iterable[str]) -> Iterator[tuple[int, int]]:
    for secret in known:
        if secret in text:
            yield from (found.span() for found in re.finditer(re.escape(secret), text))
    lowered = text.lower()
    for words, pattern in _LOOKS_SECRET:
        if any(word in lowered for word in words):
            yield from (found.span("secret") for found in _find(pattern, text))


def _merged(places: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for start, end in sorted(places):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(merged[-1][1], end))
        else:
            merged.append((start, end))
    return merged


def _colours(rendered: str) -> Iterator[tuple[int, str]]:
    """Each colour code, with its position in the plain text."""
    removed = 0
    for found in COLOUR.finditer(rendered):
        yield found.start() - removed, found[0]
        removed += len(found[0])
