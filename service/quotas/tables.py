from service.database.columns import Stored, string


class QuotaShareRow(Stored, table=True):
    """A `Share` as JSON, for each running cluster under a quota. A grant reads all of them, and nothing else."""

    __tablename__ = "quota_shares"

    cluster: str = string(key=True)
    value: str = string()


quota_shares = QuotaShareRow.__table__
