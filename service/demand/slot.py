"""Ray has one slot for a resource constraint, and anyone may write it. Work out who did, and what to do next."""

import hashlib
from collections import Counter
from enum import Enum
from typing import Literal

from pydantic import BaseModel, ValidationError

from nodekeeper.protocol.exchange import Slot
from nodekeeper.protocol.shapes import Shape
from schemas.demand import ResourceRequestInput, ShapeInput
from service.demand.planning import as_ray_reports
from service.demand.rules import count_shapes

# The requests that stand for what jobs ask of Ray itself.
JOB_REQUEST = "ray-request-resources"
COORDINATOR_REQUEST = "ray-autoscaling-coordinator"


class KnownWrites(BaseModel):
    """Digests of unsigned constraints whose author we know."""

    # Ours, and not yet seen to have kept its signature.
    ours: list[str] = []
    adopted: str | None = None
    # The Ray session in which they were seen.
    session_name: str = ""


class Move(Enum):
    MEET_NEW_HEAD = "What was known of the slot went with the head before."
    ADOPT = "A job has written it, so its bundles become a request."
    REWRITE = "It is accounted for, and is not what we want."
    KEEP = "It is what we want."
    HAND_BACK = "We want nothing any more, and it is still ours."
    LET_GO = "We want nothing any more, and it is as if we had never written it."


class FallbackNote(BaseModel):
    """Ray Data's coordinator writes the slot itself while we are away, and leaves this to say what is whose."""

    wrote: list[ShapeInput]
    own: list[ShapeInput]
    # None if no job wrote the slot in that time.
    job: list[ShapeInput] | None


def read_note(text: str | None) -> FallbackNote | None:
    """None if it is invalid: anyone who can reach the GCS can write anything there."""
    try:
        return FallbackNote.model_validate_json(text or "")
    except ValidationError:
        return None


def counts_of(shapes: list[ShapeInput]) -> Counter[Shape]:
    return as_ray_reports(count_shapes(ResourceRequestInput.model_construct(shapes=shapes)))


def digest(counts: Counter[Shape]) -> str:
    return hashlib.sha256(repr(sorted(counts.items())).encode()).hexdigest()[:32]


def author(slot: Slot, writes: KnownWrites) -> Literal["nobody", "us", "known job", "stranger"]:
    if slot.signed:
        return "us"
    if not slot.written:
        return "nobody"
    if digest(slot.counts) == writes.adopted:
        return "known job"
    return "us" if digest(slot.counts) in writes.ours else "stranger"


def next_move(wanted: Counter[Shape], writes: KnownWrites, found: Slot, session_name: str) -> Move:
    if writes.session_name != session_name:
        return Move.MEET_NEW_HEAD
    if author(found, writes) == "stranger":
        return Move.ADOPT
    return Move.KEEP if wanted == found.counts else Move.REWRITE


def withdrawal_move(jobs_own: Counter[Shape], writes: KnownWrites, found: Slot) -> Move:
    """The move in observe mode, where we only withdraw what we wrote."""
    handed_back = not found.signed and found.counts == jobs_own
    return Move.HAND_BACK if author(found, writes) == "us" and not handed_back else Move.LET_GO


def writes_after(slot: Slot, writes: KnownWrites, writing: Counter[Shape] | None) -> KnownWrites:
    """What to remember, given what is in the slot and what is about to replace it."""
    ours = [] if slot.signed else [known for known in writes.ours if known == digest(slot.counts)]
    return KnownWrites(
        ours=ours if writing is None else [*ours, digest(writing)],
        adopted=writes.adopted if author(slot, writes) == "known job" else None,
        session_name=writes.session_name,
    )
