"""What a check finds wrong with a node."""

from dataclasses import dataclass

from nodekeeper.protocol.bounds import Name, Text

MOST_FAULTS = 8


@dataclass(frozen=True)
class Fault:
    kind: Name
    reason: Text
    # False for a suspicion, on which no work that may not be moved is ended.
    certain: bool = False
