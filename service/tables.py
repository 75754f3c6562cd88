"""All tables, for the migrations and for copying a database."""

from importlib import import_module

from sqlmodel import SQLModel

_FEATURES = (
    "availability",
    "clusters",
    "costs",
    "database",
    "demand",
    "instances",
    "interruptions",
    "operations",
    "quotas",
    "savings",
    "steering",
    "worker_groups",
)
for _feature in _FEATURES:
    import_module(f"service.{_feature}.tables")

metadata = SQLModel.metadata
