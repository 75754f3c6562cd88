"""End a command with a message, and no traceback, on an error that the user can mend."""

from collections.abc import Iterator
from contextlib import contextmanager

from nodekeeper.cli.output import fail, progress


@contextmanager
def plain_errors() -> Iterator[None]:
    from service.errors import DatabaseUnavailable, SetupError

    try:
        yield
    except DatabaseUnavailable as error:
        fail(f"the database is unavailable: {error.cause}")
    except SetupError as error:
        *first, last = str(error).split("\n")
        for line in first:
            progress(f"error: {line}")
        fail(last)
