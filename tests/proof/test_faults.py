"""Writers, spot warnings and readers, while replicas, the database, the GCSs and the ways between them are broken."""

import os
import random
import shutil
import statistics
import time
from collections import Counter

import pytest

from nodekeeper import ApiError
from tests.rigs import hosts
from tests.rigs.postgres import find_pooler
from tests.rigs.site.faults import OF_A_REPLICA, OF_THE_SITE, strike
from tests.rigs.site.site import Violation, open_site
from tests.rigs.site.without import FIXES

_SHORT = [
    ["kill", "skew"],
    ["stall"],
    ["freeze_in_copy"],
    ["old_config", "cut_from_gcs"],
    ["failover"],
    ["cut_from_database", "freeze"],
    ["restore"],
    ["agent_cut_from_service"],
]
_SHORT_FIXES = ["epochs", "referrals"]
# Those of a replica are what a notice must get around, so each is drawn more often.
_WEIGHTS = {**dict.fromkeys(OF_A_REPLICA, 4), **dict.fromkeys(OF_THE_SITE, 1)}


def pytest_generate_tests(metafunc):
    if "fix" in metafunc.fixturenames:
        metafunc.parametrize("fix", FIXES if metafunc.config.getoption("--long") else _SHORT_FIXES)


@pytest.fixture(autouse=True)
def _can_build_a_site(needs_postgres, monkeypatch):
    if not (find_pooler() and shutil.which("nft")):
        pytest.skip("pgbouncer and nft must be installed (apt-get install pgbouncer nftables)")
    if obstacle := hosts.obstacle():
        pytest.skip(obstacle)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


def draw(count, choices):
    """A fault of a replica is joined by the next such, at another replica, two times in three."""
    rounds, alone = [], None
    for name in choices.choices(list(_WEIGHTS), list(_WEIGHTS.values()), k=count):
        if name in OF_A_REPLICA and alone:
            alone.append(name)
            alone = None
        else:
            rounds.append([name])
            alone = rounds[-1] if name in OF_A_REPLICA and choices.random() < 2 / 3 else alone
    return rounds


def weather(site, rounds, choices):
    site.let_notices_through()
    for number, names in enumerate(rounds):
        print(f"{time.strftime('%H:%M:%S')} round {number + 1} of {len(rounds)}: {', '.join(names)}")
        strike(site, names, choices)
    site.finish()


def report(site, rounds):
    print(f"\nfaults: {dict(sorted(Counter(name for names in rounds for name in names).items()))}")
    print(f"quota: {site.team.cloud.launched:,} machines launched, and at most {site.team.cloud.peak} GPUs at once")
    for name, storm in site.storms.items():
        waits = [site.notices[name].wait_of(notice) for notice in site.notices[name].sent if notice.reached_at]
        if len(waits) < 2:
            continue
        cuts = statistics.quantiles(waits, n=100, method="inclusive")
        print(
            f"{name}: {len(storm.versions):,} batches, {len(storm.seen):,} events, {len(waits):,} notices, which took "
            f"{cuts[49]:.2f} s at p50, {cuts[98]:.1f} s at p99 and {max(waits):.1f} s at most"
        )


def test_every_notice_gets_through_and_nothing_is_lost_or_repeated(tmp_path, long, request):
    choices = random.Random(request.config.getoption("--seed"))
    rounds = draw(request.config.getoption("--faults"), choices) if long else _SHORT
    with open_site(tmp_path, quick=not long) as site:
        try:
            weather(site, rounds, choices)
        finally:
            report(site, rounds)


def test_the_proof_fails_with_a_fix_taken_out(tmp_path, long, fix):
    with (
        open_site(tmp_path, quick=not long, without=fix) as site,
        pytest.raises((Violation, ApiError), match=FIXES[fix].violation) as failure,
    ):
        weather(site, FIXES[fix].faults, random.Random(0))
    print(f"without {fix}: {failure.value}")
