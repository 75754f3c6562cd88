"""Demand as callers see it."""

from collections import defaultdict

from nodekeeper.seam.shapes import Shape
from schemas import limits
from schemas.demand import Demand, DemandShape
from schemas.errors import Code
from service.database.change import View
from service.demand.plans import read_withheld
from service.demand.requests import live_requests, shape_reply, shapes_of
from service.demand.rules import sum_amounts
from service.demand.sums import read_sums
from service.errors import invalid_field
from service.worker_groups.records import pending_demand


def read_demand(view: View, *, expand: bool = False, owners: bool = False) -> Demand:
    sums = read_sums(view)
    counts = dict(sorted(sums.with_padding.items()))
    owned = _owners(view) if owners else None
    withheld, withheld_count = read_withheld(view, sums)
    demand = Demand(
        shapes=[
            DemandShape(**shape_reply(shape, count), owners=None if owned is None else owned[shape])
            for shape, count in counts.items()
        ],
        requested=sum_amounts(sums.counts),
        padding_cpus=sums.padding,
        total=sums.totals.resources,
        withheld=withheld,
        withheld_count=withheld_count,
        pending_groups=pending_demand(view),
    )
    if expand and sum(counts.values()) > limits.BUNDLES_PER_REQUEST:
        message = f"the limit is {limits.BUNDLES_PER_REQUEST:,} bundles; read `shapes`, which has counts"
        raise invalid_field("expand", message, Code.LIMIT_EXCEEDED)
    return demand


def _owners(view: View) -> defaultdict[Shape, dict[str, int]]:
    owned: defaultdict[Shape, dict[str, int]] = defaultdict(dict)
    for row in live_requests(view):
        for shape, count in shapes_of(row).items():
            owned[shape][row.execution_id] = count
    return owned
