"""How often a pool's machines are preempted."""

import pytest

from service.availability.lifetimes import Lifetimes
from service.availability.rules import Observation, PoolState
from tests.rigs.updates import launched, update

_HOUR = 3_600


@pytest.mark.parametrize("machines", [4, 400])
def test_the_rate_is_that_of_one_machine_whatever_the_size_of_the_fleet(machines):
    lifetimes, now = Lifetimes(), 0
    for _ in range(20 * machines):
        now += 5 * _HOUR / machines
        lifetimes.observe(now, preemptions=1, lived=5 * _HOUR)
    ages = [5 * _HOUR * index / machines for index in range(machines)]
    assert lifetimes.preemptions_per_hour(now, ages) == pytest.approx(0.2, rel=0.15)


def test_a_bad_record_fades_so_that_the_pool_is_tried_again():
    lifetimes = Lifetimes()
    lifetimes.observe(1e9, preemptions=20, lived=10 * _HOUR)
    assert [lifetimes.preemptions_per_hour(1e9 + days * 24 * _HOUR, []) > 0.1 for days in (0, 1, 7)] == [1, 1, 0]


def test_clusters_that_share_a_pool_learn_from_each_others_machines(serve):
    shared = {"node_types": {"spot": {"market": "spot", "pool": "zone-a"}}}
    service = serve(shared, config={"clusters": {"other": shared}}, workers=False)

    def rate(cluster):
        reply = service.http.get(f"{service.url}/v1/clusters/{cluster}/availability")
        return reply.json()["items"][0]["preemptions_per_hour"]

    service.send(launched("a", "spot"), launched("b", "spot"))
    assert rate("other") == 0
    service.advance(_HOUR)
    service.send([update("a", "TERMINATED")])
    # One loss, in the two hours that every pool starts with and the hour of each machine that the cluster knows of.
    assert (rate(service.client.cluster), rate("other")) == pytest.approx((1 / 4, 1 / 3), rel=0.03)


def test_a_pool_so_large_that_it_loses_a_machine_every_minute_rests_only_a_quarter_of_the_time():
    pool, rests = PoolState(), []
    for at in (0, 1, 2, *range(600, 1_200, 60)):
        pool.observe(Observation("preempted", "spot", at))
        rests.append(pool.resting_until - at)
    assert rests[:3] == [300, 299, 298] and rests[-5:] == [15] * 5
