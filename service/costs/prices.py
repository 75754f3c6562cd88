"""What each node type has cost an hour, over time. The config has only today's prices."""

from sqlalchemy import Connection

from service.clusters.facts import Fact
from service.config.digests import digest
from service.config.model import Config
from service.costs.rules import DAY, Prices
from service.database.change import Change, View


class PriceHistory(Fact):
    key = "prices"

    types: dict[str, list[tuple[float, float | None]]] = {}

    def of(self, view: View, node_type: str) -> Prices:
        return self.types.get(node_type) or [(view.now, view.config.node_type(node_type).hourly_cost)]


class _Edition(Fact):
    key = "prices_edition"

    digest: str = ""
    since: float = 0


def note_edition(db: Connection, settings: Config, now: float) -> None:
    """Remember when the config's prices last changed, for the clusters that are archived and so are passed over."""
    prices = [
        (key, name, kind.hourly_cost) for key, own in settings.sections() for name, kind in own.node_types.items()
    ]
    if (new := digest(prices)) != _Edition.load_shared(db).digest:
        _Edition(digest=new, since=now).save_shared(db)


def catch_up_on_prices(change: Change) -> None:
    note_prices(change, since=_Edition.load_shared(change.db).since)


def changed_prices(view: View) -> dict[str, float | None]:
    """A type that leaves the config keeps its price, for the machines that it still has."""
    configured = view.config.node_types
    return {
        name: configured[name].hourly_cost
        for name, prices in PriceHistory.load(view).types.items()
        if name in configured and configured[name].hourly_cost != prices[-1][1]
    } | {
        name: kind.hourly_cost
        for name, kind in configured.items()
        if kind.hourly_cost is not None and name not in PriceHistory.load(view).types
    }


def note_prices(change: Change, since: float | None = None) -> None:
    """Call only when a config is loaded. Otherwise replicas with different configs would keep undoing each other."""
    if changed := changed_prices(change):
        history, forgotten = PriceHistory.load(change), change.now - change.settings.retention.cost_days * DAY
        for name, price in changed.items():
            earlier = history.types.get(name, [])
            old = sum(at < forgotten for at, _ in earlier)
            # The new price also fills in the earlier periods that had none.
            kept = [(at, price if known is None else known) for at, known in earlier[max(0, old - 1) :]]
            history.types[name] = [*kept, (max([since or change.now, *(at for at, _ in kept)]), price)]
        history.save(change)
