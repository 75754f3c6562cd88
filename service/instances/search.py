"""Finding a machine from whatever part of a name a person has at hand."""

import re

from sqlalchemy import ColumnElement, exists, or_, true

from service.instances.tables import instances

_NAMES = ("instance_id", "cloud_instance_id", "host_id", "host_instance_id", "ray_node_id", "address")
_LATER = instances.alias("later")


def matching(search: str) -> ColumnElement[bool]:
    """The instances that have this text in one of their ids or in their address, in any case. A blank matches all."""
    if not (text := search.strip()):
        return true()
    return or_(*(containing(instances.c[name], text) for name in _NAMES), _renamed_to(text))


def _renamed_to(text: str) -> ColumnElement[bool]:
    """A machine's records from before a restart of the autoscaler are found by its later ids too."""
    later = exists().where(
        _LATER.c.cloud_instance_id == instances.c.cloud_instance_id,
        _LATER.c.cluster == instances.c.cluster,
        _LATER.c.position > instances.c.position,
        containing(_LATER.c.instance_id, text),
    )
    return instances.c.superseded_by.is_not(None) & later.correlate(instances)


def containing(column: ColumnElement[str], text: str) -> ColumnElement[bool]:
    if text.isascii():
        return column.icontains(text, autoescape=True)
    # SQLite knows the cases of ASCII alone, and PostgreSQL only those of its locale.
    return column.regexp_match("".join(map(_in_any_case, text)))


def _in_any_case(char: str) -> str:
    forms = sorted({form for form in (char, char.lower(), char.upper()) if len(form) == 1})
    return f"[{''.join(forms)}]" if len(forms) > 1 else re.escape(char)
