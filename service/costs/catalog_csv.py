"""Parse a catalog in SkyPilot's CSV form. Each cloud's has other columns, in another order."""

import csv
import io
import math
from collections import defaultdict
from typing import NamedTuple

from schemas.machines import plain_name

_NEEDED = ("InstanceType", "Region", "Price")
_LONGEST_NAME = 255
# Where SkyPilot finds no price for this kind of TPU, it writes 700.
_PLACEHOLDER = ("tpu-v6e", 700)


class BadCatalog(Exception):
    """Its text completes a sentence that begins with the catalog's name."""


class Listing(NamedTuple):
    """A row: an instance type in one place. GCP's accelerators and TPUs have rows of their own, with no CPUs."""

    region: str
    # AWS's are ids, such as use1-az2. Azure's rows have none.
    zone: str
    on_demand: float | None
    spot: float | None
    cpus: float | None
    memory_gib: float | None
    accelerators: float | None


def parse_catalog(content: bytes) -> dict[str, list[Listing]]:
    """By instance type or accelerator. One bad row refuses it all, as the file may have been cut short."""
    try:
        text = content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeError:
        raise BadCatalog("is not UTF-8 text") from None
    rows, items = csv.reader(io.StringIO(text, newline=""), strict=True), defaultdict(list)
    try:
        columns = [plain_name(name) for name in next(filter(None, rows), [])]
        if missing := [name for name in _NEEDED if name.lower() not in columns]:
            raise BadCatalog(f"is not in SkyPilot's CSV form: its first line lacks {', '.join(missing)}")
        for cells in rows:
            if not "".join(cells).strip():
                continue
            if len(cells) != len(columns):
                raise ValueError(f"it has {len(cells)} values, and the first line has {len(columns)}")
            name, listing = _read_row(dict(zip(columns, cells, strict=True)))
            if name:
                items[name].append(listing)
    except (csv.Error, ValueError) as error:
        raise BadCatalog(f"is malformed at line {rows.line_num}: {error}") from None
    if not items:
        raise BadCatalog("lists no instance type")
    return items


def _read_row(row: dict[str, str]) -> tuple[str, Listing]:
    name = plain_name(row["instancetype"] or row.get("acceleratorname", ""))
    if len(name) > _LONGEST_NAME or not name.isprintable():
        raise ValueError("its InstanceType is not a name")
    prices = (_number(row, "Price"), _number(row, "SpotPrice"))
    on_demand, spot = (None if (name[:7], price) == _PLACEHOLDER else price for price in prices)
    size = (_number(row, column) for column in ("vCPUs", "MemoryGiB", "AcceleratorCount"))
    return name, Listing(plain_name(row["region"]), plain_name(row.get("availabilityzone", "")), on_demand, spot, *size)


def _number(row: dict[str, str], column: str) -> float | None:
    try:
        number = float(row.get(column.lower(), "").strip() or "nan")
    except ValueError:
        number = -1
    if number < 0 or number > 1e9:
        raise ValueError(f"its {column} is not a number from 0 to 1e9")
    return None if math.isnan(number) else number
