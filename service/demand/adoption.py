"""What a job asks of Ray directly becomes a request like any other, until the job changes it or the head restarts."""

from collections import Counter

from nodekeeper.protocol.exchange import Slot
from nodekeeper.protocol.shapes import Shape
from schemas import limits
from service.database.change import Change, View
from service.demand.plans import PushRecord
from service.demand.requests import find_request, replace_request
from service.demand.slot import COORDINATOR_REQUEST, JOB_REQUEST, FallbackNote, counts_of, digest

_COORDINATOR_TTL_SECONDS = 60


def adopt(change: Change, slot: Slot, note: FallbackNote | None) -> None:
    """Account for a constraint that someone else wrote."""
    record = PushRecord.load(change)
    if note is not None and counts_of(note.wrote) == slot.counts:
        replace_request(change, COORDINATOR_REQUEST, counts_of(note.own), _COORDINATOR_TTL_SECONDS)
        if note.job is not None:
            set_job_request(change, counts_of(note.job))
        record.ours, record.adopted = [digest(slot.counts)], None
    else:
        set_job_request(change, slot.counts)
        record.adopted = digest(slot.counts)
    record.save(change)


def set_job_request(change: Change, counts: Counter[Shape]) -> None:
    replace_request(change, JOB_REQUEST, counts, limits.TTL_SECONDS)


def job_request_needs_renewal(view: View) -> bool:
    request = find_request(view, JOB_REQUEST)
    return request is not None and request.expires_at < view.now + limits.TTL_SECONDS / 2
