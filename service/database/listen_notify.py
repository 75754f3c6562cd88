"""Carry wake-ups between replicas, by PostgreSQL's LISTEN and NOTIFY."""

import asyncio
import os
import secrets
from typing import Any, TypeVar, cast

import psycopg
import structlog
from psycopg.abc import PQGen
from sqlalchemy import Connection

from service.database.postgres import CALL_SECONDS
from service.database.signals import Signals, Topic
from service.database.statements import run_sql

log = structlog.get_logger()
Result = TypeVar("Result")

_CHANNEL = "nodekeeper"
_PROCESS = f"{os.getpid()}-{secrets.token_hex(4)}"
# Ping this often, since a stalled connection looks the same as a quiet one.
_CHECK_SECONDS = 5


class _Listener(psycopg.AsyncConnection[Any]):
    async def wait(self, gen: PQGen[Result], interval: float = 0.1, timeout: float | None = None) -> Result:
        return await super().wait(gen, interval, CALL_SECONDS["brief"] if timeout is None else timeout)


def notify_peers(db: Connection, wakes: list[tuple[Topic, str]]) -> None:
    if wakes:
        payloads = [f"{_PROCESS} {topic} {cluster}" for topic, cluster in wakes]
        run_sql(db, f"SELECT pg_notify('{_CHANNEL}', p) FROM unnest(%s::text[]) AS p", (payloads,))


async def relay_peers(signals: Signals, arguments: dict[str, Any]) -> None:
    """Pass on the notifications of other replicas, reconnecting for as long as it takes."""
    while True:
        try:
            async with await _connect(arguments) as connection:
                if not await _can_listen(connection, arguments):
                    log.info("polling", reason="the pooler is in transaction mode, so other replicas cannot wake this")
                    return
                await _listen(connection, signals)
        except (psycopg.Error, ValueError) as error:
            log.debug("listen_interrupted", cause=type(error).__name__)
            await asyncio.sleep(1)


async def _connect(arguments: dict[str, Any]) -> _Listener:
    return await _Listener.connect(autocommit=True, prepare_threshold=None, **arguments)


async def _can_listen(connection: _Listener, arguments: dict[str, Any]) -> bool:
    """Test LISTEN on a throwaway channel, as a pooler would leave it on a connection that others reuse."""
    if await (await connection.execute("SELECT pg_backend_pid()")).fetchone() == (connection.info.backend_pid,):
        return True
    channel = f"probe_{secrets.token_hex(8)}"
    await connection.execute(f"LISTEN {channel}")
    async with await _connect(arguments) as other:
        await other.execute(f"NOTIFY {channel}")
    heard = [each async for each in connection.notifies(timeout=CALL_SECONDS["brief"], stop_after=1)]
    await connection.execute(f"UNLISTEN {channel}")
    return bool(heard)


async def _listen(connection: _Listener, signals: Signals) -> None:
    await connection.execute(f"LISTEN {_CHANNEL}")
    signals.publish_everywhere()
    while True:
        async for notification in connection.notifies(timeout=_CHECK_SECONDS):
            sender, topic, cluster = notification.payload.split(" ", 2)
            if sender != _PROCESS:
                signals.publish(cast(Topic, topic), cluster)
        await connection.execute("SELECT 1")
