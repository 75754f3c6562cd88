import time

from nodekeeper.adapter.scores import Scores
from schemas.fields import format_time


def test_a_block_ends_on_time_through_an_outage_and_then_rays_own_scores_serve():
    def advise(until):
        item = {"node_type": "gpu", "score": 0, "recovery": 1, "blocked_until": format_time(until)}
        scores.replace({"prior": 0.5, "items": [item]})

    now = 0
    scores = Scores({}, lambda: now)
    advise(time.time() + 3_600)
    assert scores.available and scores.recoveries() == {"gpu": 0}
    advise(time.time() - 1)
    assert scores.recoveries() == {"gpu": 1}
    now = 3_600
    assert not scores.available
