"""Find `ray start` among a file's commands, and the environment that it is given."""

import re
from dataclasses import dataclass

from service.errors import SetupError

_WORD = r"""(?:"[^"]*"|'[^']*'|\$\([^)]*\)|[^\s;&|"'])+"""
_STEP = re.compile(rf"(?:{_WORD}|[ \t]|\\\n)+")
_RAY_START = re.compile(rf"\s*(?:env +)?(?P<variables>(?:\w+=(?:{_WORD})?\s+)*)(?P<folder>\S*/)?ray +start\b")
_PREPARES = re.compile(r"(?:export|unset|source|\.|ulimit|cd|(?:conda|mamba|micromamba) activate) |\w+=\S*$")


@dataclass(frozen=True)
class StartCommand:
    index: int
    # Where the words `ray start` end in that command, and the flags that follow.
    end: int
    flags: str
    # Shell steps that give a command of ours the same Python, limits and variables.
    environment: str

    def flag(self, name: str) -> str | None:
        """As it is written, for the shell to expand."""
        found = re.search(rf"\s--{name}(?:=|\s+)({_WORD})", self.flags)
        return found[1] if found else None


def find_start(commands: list[str], key: str) -> StartCommand | None:
    found = []
    for index, command in enumerate(commands):
        # Blanked, so that every place in the text stays where it is.
        text = re.sub(r"(?m)\\\n|^[ \t]*#.*", lambda gap: " " * len(gap[0]), command)
        environment = ""
        for step in _STEP.finditer(text):
            if start := _RAY_START.match(step[0]):
                environment += f"export {' '.join(start['variables'].split())}; " if start["variables"] else ""
                environment += f"export PATH={start['folder'][:-1]}:$PATH; " if start["folder"] else ""
                found.append(StartCommand(index, step.start() + start.end(), step[0][start.end() :], environment))
            elif re.search(r"\bray +start\b", step[0]) and not step[0].lstrip().startswith("echo "):
                wrapper = step[0].split()[0]
                raise SetupError(f"{key}: cannot attach to a `ray start` that is run through `{wrapper}`")
            elif _PREPARES.match(step[0].strip()):
                environment += f"{step[0].strip()}; "
    if len(found) > 1:
        raise SetupError(f"{key}: `ray start` appears {len(found)} times, and only one can be attached to")
    return found[0] if found else None
