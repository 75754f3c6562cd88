"""What each node type has cost an hour, over time."""

from sqlalchemy import Connection

from schemas.machines import Price
from service.clusters.facts import Fact
from service.config.digests import digest
from service.config.model import Config
from service.costs.quotes import Quotes, fresh_quotes, hourly_cost
from service.costs.rules import DAY, Prices, shortened
from service.database.change import Change, View

# For each type. A head reads 144 spot prices a day, and the ledger is at most a day behind.
_MOST_STEPS = 200


class PriceHistory(Fact):
    key = "prices"

    types: dict[str, list[tuple[float, float | None]]] = {}

    def of(self, view: View, node_type: str) -> Prices:
        return self.types.get(node_type) or [(view.now, hourly_cost(view, node_type))]


def price_of(view: View, node_type: str) -> Price | None:
    if (configured := view.config.node_type(node_type).hourly_cost) is not None:
        return Price(hourly=configured, source="config", at=PriceHistory.load(view).of(view, node_type)[-1][0])
    quote = Quotes.load(view).types.get(node_type)
    return Price.model_validate(quote) if quote else None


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


def has_new_quotes(view: View) -> bool:
    return fresh_quotes(view) != Quotes.load(view)


def has_new_prices(view: View) -> bool:
    return has_new_quotes(view) or bool(_changed(PriceHistory.load(view), _configured(view)))


def note_prices(change: Change, since: float | None = None) -> None:
    """Call only when a config is loaded. Otherwise replicas with different configs would keep undoing each other."""
    note_quotes(change)
    _add_steps(change, _configured(change), since or change.now)


def note_quotes(change: Change) -> None:
    """Call when a catalog or the autoscaler's node types have changed."""
    before, after = Quotes.load(change), fresh_quotes(change)
    if after == before:
        return
    after.save(change)
    was, now = ({name: quote.hourly for name, quote in quotes.types.items()} for quotes in (before, after))
    moved = {
        name: now.get(name)
        for name in was.keys() | now.keys()
        if was.get(name) != now.get(name) and change.config.node_type(name).hourly_cost is None
    }
    if moved:
        _add_steps(change, moved, change.now)
        change.wake("agent")
        # The visit prices the hours that had no price, and judges steering anew.
        change.wake("stirred")


def _configured(view: View) -> dict[str, float | None]:
    """A type that leaves the config and has no quote keeps its price, for the machines that it still has."""
    return {name: hourly_cost(view, name) for name in {*view.config.node_types, *Quotes.load(view).types}}


def _changed(history: PriceHistory, prices: dict[str, float | None]) -> dict[str, float | None]:
    return {name: price for name, price in prices.items() if price != history.types.get(name, [(0, None)])[-1][1]}


def _add_steps(change: Change, prices: dict[str, float | None], since: float) -> None:
    history, forgotten = PriceHistory.load(change), change.now - change.settings.retention.cost_days * DAY
    if changed := _changed(history, prices):
        for name, price in changed.items():
            earlier = history.types.get(name, [])
            old = sum(at < forgotten for at, _ in earlier)
            # The new price also fills in the earlier periods that had none.
            kept = [(at, price if known is None else known) for at, known in earlier[max(0, old - 1) :]]
            history.types[name] = shortened([*kept, (max([since, *(at for at, _ in kept)]), price)], _MOST_STEPS)
        history.save(change)
