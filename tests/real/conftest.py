"""Beside real clusters the service runs as it is shipped, with its own leases and paces."""

import pytest

from nodekeeper.base.timing import Timers
from tests.rigs.service import COMMAND


@pytest.fixture
def timers():
    return Timers()


@pytest.fixture
def command():
    return (COMMAND, "serve")
