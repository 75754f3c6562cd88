"""Samples of a cluster over time, for charts."""

import math
from collections.abc import Iterable

import orjson
from sqlalchemy import BigInteger, bindparam, cast, func, select

from schemas.clusters import History, Sample
from service.availability.rules import PoolState, TypeState, score_at
from service.availability.scores import read_states
from service.clusters.tables import samples
from service.database.bulk import upsert_rows
from service.database.change import Change, View
from service.database.statements import select_rows
from service.demand.rules import sum_amounts
from service.demand.sums import read_sums
from service.instances.queries import live_counts

_POINTS = 240
_DRIFT = 0.05
_DRIFT_HORIZONS = (30, 60, 120, 300, 600, 1_200, 2_400)
_LATEST = (
    select(samples.c.value).where(samples.c.cluster == bindparam("cluster")).order_by(samples.c.at.desc()).limit(1)
)


def _current(view: View) -> Sample:
    sums = read_sums(view)
    return Sample(
        at=view.now,
        instances=live_counts(view),
        # Rounded, so that the slow drift of a score does not make every sample new.
        scores={name: round(score_at(*state, view.now), 2) for name, state in sorted(read_states(view).items())},
        requested=sum_amounts(sums.counts),
        total=sums.totals.resources,
    )


def take_sample(change: Change) -> None:
    """Unless the latest says the same."""
    value = _current(change).model_dump_json(exclude={"at"})
    if select_rows(change.db, _LATEST, cluster=change.cluster) != [(value,)]:
        upsert_rows(change.db, samples, [(change.cluster, change.now, value)])


def next_drift(view: View, states: Iterable[tuple[PoolState, TypeState]]) -> float:
    """About when the mere passing of time will have moved a score enough for another sample."""
    scores = [(pool, own, score_at(pool, own, view.now)) for pool, own in states]
    for at in (view.now + seconds for seconds in _DRIFT_HORIZONS):
        if any(abs(score_at(pool, own, at) - score) >= _DRIFT for pool, own, score in scores):
            return at
    return math.inf


def read_history(view: View, seconds: float) -> History:
    start, here = view.now - seconds, samples.c.cluster == view.cluster
    bucket = cast((samples.c.at - start) * (_POINTS / seconds), BigInteger).label("bucket")
    inside = select(samples.c.at, bucket).where(here, samples.c.at > start).subquery()
    last_of_each = select(func.max(inside.c.at)).group_by(inside.c.bucket)
    chosen = select(samples.c.at, samples.c.value).where(here)
    before = view.db.execute(chosen.where(samples.c.at <= start).order_by(samples.c.at.desc()).limit(1)).all()
    rows = view.db.execute(chosen.where(samples.c.at.in_(last_of_each)).order_by(samples.c.at)).all()
    items = [Sample(at=max(at, start), **orjson.loads(value)) for at, value in (*before, *rows)]
    return History(items=[*items, _current(view)])
