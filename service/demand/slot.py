"""Ray has one slot for a resource constraint, and anyone may write it. Whose is what we find there?"""

import hashlib
from collections import Counter
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from schemas.demand import ResourceRequestInput, ShapeInput
from service.demand.planning import as_ray_reports
from service.demand.rules import count_shapes
from service.shapes import Shape

# The requests that stand for what jobs ask of Ray itself.
JOB_REQUEST = "ray-request-resources"
COORDINATOR_REQUEST = "ray-autoscaling-coordinator"


@dataclass(frozen=True)
class Slot:
    counts: Counter[Shape]
    # False on a new head. A job that clears its request leaves it true.
    written: bool
    # Whether it carries our signature, without which a job's equal request would pass for ours.
    signed: bool


class Claims(BaseModel):
    """Digests of constraints that carry no signature, and are accounted for."""

    # Ours: written by release 1.0.0, or not yet seen to have kept its signature.
    ours: list[str] = []
    adopted: str | None = None


class FallbackNote(BaseModel):
    """Ray Data's coordinator writes the slot itself while we are away, and leaves this to say what is whose."""

    wrote: list[ShapeInput]
    own: list[ShapeInput]
    # None if no job wrote the slot in that time.
    job: list[ShapeInput] | None


def counts_of(shapes: list[ShapeInput]) -> Counter[Shape]:
    return as_ray_reports(count_shapes(ResourceRequestInput.model_construct(shapes=shapes)))


def digest(counts: Counter[Shape]) -> str:
    return hashlib.sha256(repr(sorted(counts.items())).encode()).hexdigest()[:32]


def author(slot: Slot, claims: Claims) -> Literal["nobody", "us", "known job", "stranger"]:
    if slot.signed:
        return "us"
    if not slot.written:
        return "nobody"
    if digest(slot.counts) == claims.adopted:
        return "known job"
    return "us" if digest(slot.counts) in claims.ours else "stranger"


def claims_after(slot: Slot, claims: Claims, writing: Counter[Shape] | None) -> Claims:
    """What to remember, given what is in the slot and what is about to replace it."""
    ours = [] if slot.signed else [known for known in claims.ours if known == digest(slot.counts)]
    return Claims(
        ours=ours if writing is None else [*ours, digest(writing)],
        adopted=claims.adopted if author(slot, claims) == "known job" else None,
    )
