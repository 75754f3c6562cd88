"""Samples of a cluster over time, for charts."""

import orjson
from sqlalchemy import BigInteger, cast, func, select

from schemas.clusters import History, Sample
from service.availability.scores import read_scores
from service.clusters.tables import samples
from service.database.bulk import upsert_rows
from service.database.change import Change, View
from service.demand.rules import sum_amounts
from service.demand.sums import read_sums
from service.instances.queries import live_counts

_POINTS = 240


def _current(view: View) -> Sample:
    sums = read_sums(view)
    return Sample(
        at=view.now,
        instances=live_counts(view),
        # Rounded, so that the slow drift of a score does not make every sample new.
        scores=dict(sorted((item.node_type, round(item.score, 2)) for item in read_scores(view))),
        requested=sum_amounts(sums.counts),
        total=sums.totals.resources,
    )


def new_sample(view: View) -> str | None:
    """The present, unless the latest sample says the same."""
    value = _current(view).model_dump_json(exclude={"at"})
    latest = select(samples.c.value).where(samples.c.cluster == view.cluster).order_by(samples.c.at.desc())
    return None if view.db.execute(latest.limit(1)).scalar() == value else value


def save_sample(change: Change, value: str) -> None:
    upsert_rows(change.db, samples, [(change.cluster, change.now, value)])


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
