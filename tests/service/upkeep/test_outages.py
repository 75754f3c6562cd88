from types import SimpleNamespace

import pytest

from service.errors import DatabaseUnavailable
from service.upkeep import outages
from service.upkeep.outages import Outage, OutageTracker


def test_an_outage_runs_from_a_start_a_failed_call_or_a_gap_until_it_is_ended(monkeypatch):
    clock = SimpleNamespace(now=100)
    monkeypatch.setattr(outages, "time", SimpleNamespace(monotonic=lambda: clock.now))
    tracker = OutageTracker(lambda: clock.now, gap_seconds=10)

    def check_at(time, error=None):
        clock.now = time
        with tracker.checking():
            if error:
                raise error
        return tracker.latest_outage

    assert check_at(101) == Outage(100) and not tracker.back_for()
    tracker.end_outage()
    assert [check_at(time) for time in (110, 119)] == [Outage(100, 101)] * 2
    assert tracker.back_for(18) and not tracker.back_for(19)

    assert check_at(150) == check_at(151) == Outage(119)
    tracker.end_outage()
    with pytest.raises(DatabaseUnavailable):
        check_at(152, DatabaseUnavailable("gone"))
    assert check_at(153) == Outage(152)
