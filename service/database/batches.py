"""Read many clusters with the code that reads one, and no more queries than one takes."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, bindparam

from service.database.statements import among_keys, select_among


class PerCluster:
    """A query for one cluster's rows. Give it without a condition on the cluster, and run it with `View.rows`."""

    def __init__(self, query: Select[*tuple[Any, ...]], cluster: ColumnElement[Any], grouped: bool = False) -> None:
        self.for_one = query.where(cluster == bindparam("cluster"))
        for_many = query.add_columns(cluster).where(among_keys(cluster))
        self.for_many = for_many.group_by(cluster) if grouped else for_many


class Batch:
    """The first cluster to ask a query gets it run for all."""

    def __init__(self, db: Connection, clusters: list[str]) -> None:
        self._db, self._clusters = db, clusters
        self._results: dict[Hashable, dict[str, list[Any]]] = {}
        self.common: dict[Hashable, Any] = {}

    def rows(self, query: PerCluster, cluster: str, values: dict[str, object]) -> Sequence[Any]:
        key = (query, *values.values())
        if (result := self._results.get(key)) is None:
            result = self._results[key] = defaultdict(list)
            for row in select_among(self._db, query.for_many, self._clusters, **values):
                result[row[-1]].append(row[:-1])
        return result.get(cluster, ())
