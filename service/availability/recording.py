"""Load and store the state of pools and node types."""

import hashlib
from collections.abc import Collection, Mapping
from functools import lru_cache

from pydantic import TypeAdapter
from sqlalchemy import Connection, bindparam, select

from service.availability.rules import Observation, PoolState, TypeState
from service.availability.tables import failed_launches, node_types, pools
from service.clusters.facts import cluster_limits
from service.clusters.machines import pool_of
from service.database.batches import PerCluster
from service.database.bulk import insert_rows, upsert_rows
from service.database.change import Change, View, once_per_read
from service.database.statements import among_keys, select_in, select_rows

PoolKey = tuple[str, str]

_POOLS, _TYPES = (
    select(table).where(table.c.cluster == bindparam("cluster"), among_keys(table.c.name))
    for table in (pools, node_types)
)
_OWN_POOLS, _ALL_TYPES = (
    PerCluster(select(table.c.name, table.c.state), table.c.cluster) for table in (pools, node_types)
)
_SHARED_POOLS = select(pools.c.name, pools.c.state).where(pools.c.cluster == "")
_COUNTED = select(failed_launches.c.digest).where(
    failed_launches.c.cluster == bindparam("cluster"),
    among_keys(failed_launches.c.digest),
)
_POOL_JSON, _TYPE_JSON = TypeAdapter(PoolState), TypeAdapter(TypeState)
# Cached, as most states do not change between scrapes. Callers must not change the results.
_pool_state = lru_cache(maxsize=8_192)(_POOL_JSON.validate_json)
_type_state = lru_cache(maxsize=8_192)(_TYPE_JSON.validate_json)


def pool_keys(view: View, names: Collection[str]) -> dict[str, PoolKey]:
    """By node type. A head can claim any machine, so a pool that was filled in is shared only within a tenant."""
    if not names:
        return {}
    config, limits = view.config, cluster_limits(view)

    def key(name: str) -> PoolKey:
        if (pool := pool_of(config, limits, name)) is None:
            return view.cluster, name
        return "", pool if config.node_type(name).pool else f"{pool} of {view.settings.tenant_of(view.cluster)}"

    return {name: key(name) for name in names}


def _stored_pools(view: View, keys: Mapping[str, PoolKey]) -> dict[str, str]:
    """By node type. A shared pool with no record yet starts from what the type has learned alone."""
    own, names = dict(view.rows(_OWN_POOLS)), {name for owner, name in keys.values() if not owner}
    if names and view.batch:
        shared = view.of_all_clusters(_all_shared_pools)
    else:
        shared = {name: state for _, name, state in select_in(view.db, _POOLS, "", names)}
    found = {name: (not owner and shared.get(pool)) or own.get(name) for name, (owner, pool) in keys.items()}
    return {name: state for name, state in found.items() if state}


def _all_shared_pools(view: View) -> dict[str, str]:
    return shared_pools(view.db)


def read_pools(view: View, names: Collection[str]) -> dict[str, PoolState]:
    """By node type, for those that have a record."""
    return {name: _pool_state(state) for name, state in _stored_pools(view, pool_keys(view, names)).items()}


def load_types(view: View, names: Collection[str]) -> dict[str, TypeState]:
    rows = select_in(view.db, _TYPES, view.cluster, names)
    stored = {name: _TYPE_JSON.validate_json(state) for _, name, state in rows}
    return {name: stored.get(name) or TypeState() for name in names}


@once_per_read
def stored_types(view: View) -> dict[str, TypeState]:
    return {name: _type_state(state) for name, state in view.rows(_ALL_TYPES)}


def shared_pools(db: Connection) -> dict[str, str]:
    """Each one's state as text, to tell that it has changed."""
    return dict(select_rows(db, _SHARED_POOLS))


def lock_pools(change: Change, keys: Collection[PoolKey]) -> None:
    """The cluster's own lock does not cover a pool that others share."""
    change.lock_shared({f"pool {name}" for owner, name in keys if not owner})


def save_pools(change: Change, states: dict[PoolKey, PoolState]) -> None:
    upsert_rows(change.db, pools, [(*key, _POOL_JSON.dump_json(state).decode()) for key, state in states.items()])


def forget_own_pools(change: Change, keys: Mapping[str, PoolKey]) -> None:
    """Once a type's shared pool has a record, its own must not start another pool, should it change its machine."""
    if names := [name for name, (owner, _) in keys.items() if not owner]:
        change.db.execute(pools.delete().where(pools.c.cluster == change.cluster, pools.c.name.in_(names)))


def save_types(change: Change, states: dict[str, TypeState]) -> None:
    rows = [(change.cluster, name, _TYPE_JSON.dump_json(state).decode()) for name, state in states.items()]
    upsert_rows(change.db, node_types, rows)


def record_observations(change: Change, observations: list[Observation]) -> None:
    if not observations:
        return
    _mark_repeats(change, [seen for seen in observations if seen.once is not None])
    keys = pool_keys(change, {seen.node_type for seen in observations if seen.concerns_pool})
    lock_pools(change, keys.values())
    stored = _stored_pools(change, keys) if keys else {}
    pool_states = {key: PoolState() for key in keys.values()}
    pool_states |= {keys[name]: _POOL_JSON.validate_json(state) for name, state in stored.items()}
    type_states = load_types(change, {seen.node_type for seen in observations})
    for seen in observations:
        type_states[seen.node_type].observe(seen)
        if seen.concerns_pool:
            pool_states[keys[seen.node_type]].observe(seen)
    save_pools(change, pool_states)
    forget_own_pools(change, keys)
    save_types(change, type_states)


def _mark_repeats(change: Change, observations: list[Observation]) -> None:
    """Mark repeats: fifty instances that fail in one launch request count as one failure of the pool."""
    digests = [hashlib.sha256(f"{seen.once}\0{seen.node_type}".encode()).hexdigest()[:32] for seen in observations]
    counted = {digest for (digest,) in select_in(change.db, _COUNTED, change.cluster, set(digests))}
    insert_rows(change.db, failed_launches, [(change.cluster, key, change.now) for key in set(digests) - counted])
    for seen, digest in zip(observations, digests, strict=True):
        seen.repeat = digest in counted
        counted.add(digest)
