from collections import Counter

import pytest

from nodekeeper.protocol.exchange import Slot, bundles_of
from nodekeeper.protocol.shapes import Shape
from service.demand.slot import KnownWrites, Move, digest, next_move, withdrawal_move

NOTHING, ONE, TWO = (+Counter({Shape.of({"GPU": 1}): count}) for count in range(3))


def slot(counts, signed=False):
    return Slot(bundles_of(counts), written=True, signed=signed)


@pytest.mark.parametrize(
    ("wanted", "claims", "found", "move"),
    [
        (ONE, KnownWrites(session_name="earlier"), slot(ONE, signed=True), Move.MEET_NEW_HEAD),
        (NOTHING, KnownWrites(), Slot([], written=False, signed=False), Move.KEEP),
        (ONE, KnownWrites(), Slot([], written=False, signed=False), Move.REWRITE),
        (ONE, KnownWrites(), slot(ONE, signed=True), Move.KEEP),
        (TWO, KnownWrites(), slot(ONE, signed=True), Move.REWRITE),
        (ONE, KnownWrites(), slot(ONE), Move.ADOPT),
        (ONE, KnownWrites(), slot(NOTHING), Move.ADOPT),
        (ONE, KnownWrites(ours=[digest(ONE)]), slot(ONE), Move.KEEP),
        (ONE, KnownWrites(adopted=digest(ONE)), slot(ONE), Move.KEEP),
        (TWO, KnownWrites(adopted=digest(ONE)), slot(ONE), Move.REWRITE),
    ],
)
def test_the_next_move_follows_from_what_we_want_wrote_and_find(wanted, claims, found, move):
    assert next_move(wanted, claims, found, session_name="") is move


@pytest.mark.parametrize(
    ("claims", "found", "move"),
    [
        (KnownWrites(), slot(TWO, signed=True), Move.HAND_BACK),
        (KnownWrites(), slot(ONE, signed=True), Move.HAND_BACK),
        (KnownWrites(ours=[digest(TWO)]), slot(TWO), Move.HAND_BACK),
        (KnownWrites(ours=[digest(ONE)]), slot(ONE), Move.LET_GO),
        (KnownWrites(), slot(TWO), Move.LET_GO),
    ],
)
def test_in_observe_mode_the_slot_is_handed_back_once(claims, found, move):
    assert withdrawal_move(ONE, claims, found) is move
