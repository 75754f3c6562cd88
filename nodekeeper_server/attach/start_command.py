"""Find `ray start` among a file's commands, and the environment that it is given."""

import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass

from service.errors import SetupError

# Each of our commands starts with this shell no-op, which marks it as ours.
OURS = ": nodekeeper "
_SUBSTITUTION = r"\$\((?:[^()]|\([^()]*\))*\)"
_WORD = rf"""(?:"(?:{_SUBSTITUTION}|\\.|[^"])*+"|'[^']*'|`[^`]*`|{_SUBSTITUTION}|\\.|[<>]&|&>|[^\s;&|"'`])++"""
_COMMENT_OR_WORD = re.compile(rf"(?P<blank>\\\n|#.*)|{_WORD}")
_STEP = re.compile(rf"(?:{_WORD}|[ \t])++")
_RAY_START = re.compile(rf"\s*(?:env +)?(?P<variables>(?:\w+=(?:{_WORD})?\s+)*)(?P<folder>\S*/)?ray +start\b")
_PREPARES = re.compile(
    rf"(?:export|unset|source|\.|eval|ulimit|cd|(?:conda|mamba|micromamba) activate) |\w+=(?:{_WORD})?$"
)
_HARMLESS = re.compile(r"\s*(?:$|[)}]|(?:echo|true|tee|fi|done)\b)")
_BRANCHES = re.compile(r"(?:if|then|else|elif|for|while|until|do|case)\b|[({]")


@dataclass(frozen=True)
class StartCommand:
    index: int
    # Where the words `ray start` end in that command, and the flags that follow.
    end: int
    flags: str
    # Shell steps that give a command of ours the same Python, limits and variables.
    environment: str
    # Whether the same command goes on to a step that may take long, or fail.
    goes_on: bool

    def flag(self, name: str) -> str | None:
        """The flag's value as written, for the shell to expand."""
        found = re.search(rf"\s--{name}(?:=|\s+)({_WORD})", self.flags)
        return found[1] if found else None


def find_start(commands: list[str], key: str) -> StartCommand | None:
    found = [start for index, command in enumerate(commands) for start in _starts_in(command, index, key)]
    if len(found) > 1:
        raise SetupError(f"{key}: `ray start` appears {len(found)} times, and only one can be attached to")
    for start in found:
        if subprocess.run(["bash", "-n", "-c", f"({start.environment}:)"], capture_output=True).returncode:
            raise SetupError(f"{key}: cannot repeat the steps before `ray start`; move them to the node's .bashrc")
    return found[0] if found else None


def _starts_in(command: str, index: int, key: str) -> Iterator[StartCommand]:
    if command.startswith(OURS):
        return
    # Replace comments with spaces of the same length, so that positions in the text stay valid.
    text = _COMMENT_OR_WORD.sub(lambda found: " " * len(found[0]) if found["blank"] else found[0], command)
    environment, branched, unsure = "", False, None
    for step in _STEP.finditer(text):
        words = step[0].strip()
        if start := _RAY_START.match(step[0]):
            if unsure:
                raise SetupError(f"{key}: cannot tell whether `{unsure}` applies to `ray start`; move it to .bashrc")
            environment += f"export {start['variables'].strip()}; " if start["variables"] else ""
            environment += f"export PATH={start['folder'][:-1]}:$PATH; " if start["folder"] else ""
            goes_on = any(not _HARMLESS.match(later[0]) for later in _STEP.finditer(text, step.end()))
            yield StartCommand(index, step.start() + start.end(), step[0][start.end() :], environment, goes_on)
        elif re.search(r"\bray +start\b", words) and not words.startswith("echo "):
            raise SetupError(f"{key}: cannot attach to a `ray start` that is run through `{words.split()[0]}`")
        else:
            if branch := _BRANCHES.match(words):
                branched, words = True, words[branch.end() :].strip()
            if _PREPARES.match(words):
                environment += f"{words}; "
                unsure = unsure or (
                    words.split()[0] if branched or text[: step.start()].rstrip().endswith("|") else None
                )
