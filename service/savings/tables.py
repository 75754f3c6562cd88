from sqlalchemy import Index

from service.database.columns import Stored, double, integer, string


class SavingEntryRow(Stored, table=True):
    """It is pruned with the ledger's entries."""

    __tablename__ = "saving_entries"
    __table_args__ = ({"sqlite_with_rowid": False},)

    cluster: str = string(key=True)
    ends_at: float = double(key=True)
    move: int = integer(key=True)
    figure: str = string(key=True)
    starts_at: float = double()
    node_type: str = string()
    amount: float = double()


class DailySavingRow(Stored, table=True):
    """The sum of a UTC day's entries, kept up by each write, and kept when they have gone."""

    __tablename__ = "daily_savings"
    __table_args__ = (Index("daily_savings_by_day", "day"), {"sqlite_with_rowid": False})

    cluster: str = string(key=True)
    day: float = double(key=True)
    node_type: str = string(key=True)
    figure: str = string(key=True)
    amount: float = double()


class OnDemandPriceRow(Stored, table=True):
    """What a spot type's machine has cost on demand. It outlives the type and the cluster, as their costs do."""

    __tablename__ = "on_demand_prices"
    __table_args__ = (Index("on_demand_prices_by_day", "noted_on"),)

    cluster: str = string(key=True)
    node_type: str = string(key=True)
    prices: str = string()
    # The last day on which the cluster had the type.
    noted_on: float = double()


saving_entries = SavingEntryRow.__table__
daily_savings = DailySavingRow.__table__
on_demand_prices = OnDemandPriceRow.__table__
