from collections import Counter

import pytest

from nodekeeper.seam.exchange import Slot, bundles_of
from nodekeeper.seam.shapes import Shape
from service.demand.slot import Claims, Move, digest, next_move, parting_move

NOTHING, ONE, TWO = (+Counter({Shape.of({"GPU": 1}): count}) for count in range(3))


def slot(counts, signed=False):
    return Slot(bundles_of(counts), written=True, signed=signed)


@pytest.mark.parametrize(
    ("wanted", "claims", "found", "move"),
    [
        (ONE, Claims(session_name="earlier"), slot(ONE, signed=True), Move.MEET_NEW_HEAD),
        (NOTHING, Claims(), Slot([], written=False, signed=False), Move.KEEP),
        (ONE, Claims(), Slot([], written=False, signed=False), Move.REWRITE),
        (ONE, Claims(), slot(ONE, signed=True), Move.KEEP),
        (TWO, Claims(), slot(ONE, signed=True), Move.REWRITE),
        (ONE, Claims(), slot(ONE), Move.ADOPT),
        (ONE, Claims(), slot(NOTHING), Move.ADOPT),
        (ONE, Claims(ours=[digest(ONE)]), slot(ONE), Move.KEEP),
        (ONE, Claims(adopted=digest(ONE)), slot(ONE), Move.KEEP),
        (TWO, Claims(adopted=digest(ONE)), slot(ONE), Move.REWRITE),
    ],
)
def test_the_next_move_follows_from_what_we_want_wrote_and_find(wanted, claims, found, move):
    assert next_move(wanted, claims, found, session_name="") is move


@pytest.mark.parametrize(
    ("claims", "found", "move"),
    [
        (Claims(), slot(TWO, signed=True), Move.HAND_BACK),
        (Claims(), slot(ONE, signed=True), Move.HAND_BACK),
        (Claims(ours=[digest(TWO)]), slot(TWO), Move.HAND_BACK),
        (Claims(ours=[digest(ONE)]), slot(ONE), Move.LET_GO),
        (Claims(), slot(TWO), Move.LET_GO),
    ],
)
def test_in_observe_mode_the_slot_is_handed_back_once(claims, found, move):
    assert parting_move(ONE, claims, found) is move
