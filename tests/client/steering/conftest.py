import logging

import pytest


@pytest.fixture(autouse=True)
def steering_never_falls_over():
    errors, log = [], logging.getLogger("nodekeeper.adapter")
    handler = logging.Handler(logging.ERROR)
    handler.emit = lambda record: errors.append(handler.format(record))
    log.addHandler(handler)
    yield errors
    log.removeHandler(handler)
    assert errors == []
