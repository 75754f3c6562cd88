"""Demand that has waited long with nothing on its way."""

from nodekeeper.base.durations import format_duration
from nodekeeper.protocol.shapes import Shape
from schemas.waiting import Wait
from service.explanations.survey import Survey
from service.waiting.listing import Waits
from service.waiting.records import Shortfall, StoredBacklog

_PATIENCE_SECONDS = 600


def survey_long_waits(survey: Survey) -> None:
    view, overdue = survey.view, list[Wait]()
    before, waits = view.now - _PATIENCE_SECONDS, Waits(view)
    # This runs for every listed cluster, so compute reasons only where something has waited long.
    if any((item.since or before) <= before for item in StoredBacklog.load(view).items) and waits.sees_ray:
        overdue += waits.in_ray()
    if view.config.active and any(since <= before for since in Shortfall.load(view).since.values()):
        # Ray may have packed a request better than we did, and would then rightly launch nothing.
        overdue += [wait for wait in waits.requested() if wait.reason != "unknown"]
    for wait in overdue:
        if wait.since <= before and wait.reason not in ("launching", "installing"):
            what = wait.source.replace("_", " ") + (f" {wait.name}" if wait.name else "")
            whose = f", of {wait.owner}" if wait.owner else ""
            detail = (
                f"{wait.count:,} x {Shape.of(wait.resources).describe()} ({what}{whose}) has waited "
                f"{format_duration(view.now - wait.since)}, and no machine is on its way."
            )
            request = wait.name if wait.source == "request" else None
            survey.add("demand_waiting", wait.since, detail, wait.detail, execution_id=request)
