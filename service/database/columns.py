"""Column types that act the same on SQLite and PostgreSQL. Timestamps do not, so times are Unix seconds."""

from typing import Any, ClassVar

from sqlalchemy import BigInteger, Double, Index, Table, Text, text
from sqlmodel import Field, SQLModel


class Stored(SQLModel):
    __table__: ClassVar[Table]


def string(*, key: bool = False, default: str | None = None) -> Any:
    """A `default` fills a new column in the rows that an older replica still writes."""
    return Field(sa_type=Text, primary_key=key, sa_column_kwargs={"server_default": default})


def integer(*, key: bool = False, default: str | None = None) -> Any:
    return Field(
        sa_type=BigInteger, primary_key=key, sa_column_kwargs={"autoincrement": False, "server_default": default}
    )


def double(*, key: bool = False, default: str | None = None) -> Any:
    return Field(sa_type=Double, primary_key=key, sa_column_kwargs={"server_default": default})


def partial_index(name: str, *columns: str, where: str) -> Index:
    return Index(name, *columns, sqlite_where=text(where), postgresql_where=text(where))
