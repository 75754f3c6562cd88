"""`nodekeeper serve`, with a clock that can be set wrong and a way to freeze in the middle of a statement.

Both are asked for by files in the folder SITE_ORDERS. SITE_WITHOUT names a fix to take out.
"""

import os
import signal
import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from api import server
from nodekeeper.cli.main import main
from service.database import commit
from service.database.postgres import session_of
from tests.rigs.site.without import FIXES
from tests.rigs.timers import QUICK

ORDERS = Path(os.environ["SITE_ORDERS"])


def follow_the_skew():
    true_time, skew = time.time, 0.0
    time.time = lambda: true_time() + skew
    while True:
        skew = float((ORDERS / "skew").read_text() or 0)
        time.sleep(0.1)


def freeze_when_asked():
    flush = commit._LockedCluster.flush

    def flush_or_freeze(ledger, *arguments):
        if any(change.locks_shared_rows for change in ledger.changes) and ledger.counters.name == "direct":
            try:
                (ORDERS / "freeze").rename(ORDERS / "frozen")
            except FileNotFoundError:
                return flush(ledger, *arguments)
            session = session_of(ledger.db)
            if (ORDERS / "frozen").read_text() == "copy":
                # psycopg cannot read pgbouncer's two answers to a COPY whose session was ended. The flush then fails.
                with suppress(ValueError), session.cursor().copy("COPY tallies FROM STDIN"):
                    signal.raise_signal(signal.SIGSTOP)
            else:
                with session.pipeline():
                    session.execute("SELECT %s::int", [1]).fetchall()
                    signal.raise_signal(signal.SIGSTOP)
        return flush(ledger, *arguments)

    commit._LockedCluster.flush = flush_or_freeze


if __name__ == "__main__":
    if os.environ["SITE_QUICK"]:
        server.Store = partial(server.Store, timers=QUICK)
    if fix := os.environ["SITE_WITHOUT"]:
        FIXES[fix].take_out()
    threading.Thread(target=follow_the_skew, daemon=True).start()
    freeze_when_asked()
    main()
