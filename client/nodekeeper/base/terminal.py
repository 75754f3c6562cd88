"""Render a command's output as a terminal would show it, and strip all control codes but safe colours."""

import re

KEPT_BYTES = 64 * 1024
# The first line of output that has lost its start.
CUT = "[Earlier output was cut.]\n"
RESET = "\x1b[0m"
# Reset, bold on and off, six hues, and the default one. With no black, white or background, no text can be hidden.
_KEPT = r"\[(?:0|1|22|3[1-69])m"
COLOUR = re.compile(rf"\x1b{_KEPT}")
_CONTROL = re.compile(
    rf"\x1b(?!{_KEPT})(?:"
    r"\[(?P<numbers>[0-?]{0,64})[ -/]{0,4}(?P<action>[@-~]|\Z)"
    # A sequence that carries a text, such as a window's title.
    r"|[\]PX^_][^\x07\x1b\n]*"
    r"|[ -/]{0,4}[0-~]?)"
    r"|[\x01-\x07\x0b\x0c\x0e-\x1a\x1c-\x1f\x7f-\x9f]"
)
# How many numbers follow "38;5" and "38;2", the colours of larger palettes.
_PALETTE_NUMBERS = {5: 1, 2: 3}
_LONGEST_LINE_DROPPED = 1_024


def render(printed: str) -> str:
    """Only text, tabs, newlines and `COLOUR` remain. A line that was redrawn, like a progress bar, is as last drawn."""
    text = _CONTROL.sub(_translate, printed.replace("\0", "\ufffd")).replace("\r\n", "\n")
    if "\r" not in text and "\b" not in text:
        return text
    return "\n".join(_as_last_drawn(line) if "\r" in line or "\b" in line else line for line in text.split("\n"))


def plain(rendered: str) -> str:
    return COLOUR.sub("", rendered)


def tail(text: str, *, already_cut: bool = False) -> str:
    """At most `KEPT_BYTES`, from the start of a line if one is near."""
    data = text[-KEPT_BYTES - 1 :].encode()
    if len(data) <= KEPT_BYTES and not already_cut:
        return text
    data = data[len(CUT) - KEPT_BYTES :]
    return CUT + data[data.find(b"\n", 0, _LONGEST_LINE_DROPPED) + 1 :].decode(errors="ignore")


def _translate(control: re.Match[str]) -> str:
    numbers, action = control["numbers"], control["action"]
    if action == "G" and numbers in ("", "0", "1"):
        return "\r"
    return "".join(f"\x1b[{code}m" for code in _colours(numbers)) if action == "m" else ""


def _colours(numbers: str) -> list[int]:
    kept, rest = [], (int(word or 0) if word.isdecimal() or not word else -1 for word in numbers.split(";"))
    for code in rest:
        if code in (38, 48, 58):
            for _ in range(_PALETTE_NUMBERS.get(next(rest, 0), 0)):
                next(rest, 0)
        if code in (0, 1, 22):
            kept.append(code)
        elif 30 <= code <= 39 or 90 <= code <= 97:
            kept.append(30 + code % 10 if 1 <= code % 10 <= 6 else 39)
    return kept


def _as_last_drawn(line: str) -> str:
    drawings = line.split("\r")
    last = next((index for index in reversed(range(len(drawings))) if plain(drawings[index])), 0)
    shown = _last_colour("".join(drawings[:last])) + "".join(drawings[last:])
    if "\b" not in shown:
        return shown
    chars: list[str] = []
    for char in plain(shown):
        if char != "\b":
            chars.append(char)
        elif chars:
            chars.pop()
    return "".join(chars) + _last_colour(shown)


def _last_colour(dropped: str) -> str:
    """The last colour code in dropped text. It is kept, as it may end a colour from an earlier line."""
    start = dropped.rfind("\x1b")
    return "" if start < 0 else dropped[start : dropped.index("m", start) + 1]
