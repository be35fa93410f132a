"""Decimals, dates and times, which travel as text in MessagePack extensions."""

import re
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any, Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")

Scalar = Decimal | date | time
# By the extension's type.
KINDS: dict[int, Any] = {1: Decimal, 2: date, 3: time, 4: datetime}
MAP = 5

_DECIMAL = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,4})?", re.ASCII)
_NANOSECONDS = re.compile(r"\.\d{7}")


class Map(dict[K, V], Generic[K, V]):
    """A Parquet map, whose keys are data. A plain dict is written as a struct."""


# Python's own types stop at microseconds. These keep the rest, for a cell that is passed on.
class _FineTime(time):
    text: str


class _FineDatetime(datetime):
    text: str


def from_text(kind: Any, text: str) -> Scalar:
    """Raises a `ValueError` if the text is not of that kind."""
    if kind is Decimal:
        if not _DECIMAL.fullmatch(text):
            raise ValueError(f"`{text:.100}` is not a decimal")
        return Decimal(text)
    if kind is date or not _NANOSECONDS.search(text):
        parsed: Scalar = kind.fromisoformat(text)
        return parsed
    fine: Any = (_FineTime if kind is time else _FineDatetime).fromisoformat(text)
    if fine.tzinfo is None or text.endswith("Z"):
        fine.text = text.replace(" ", "T")
    return fine  # type: ignore[no-any-return]


def to_text(item: Scalar) -> tuple[int, str]:
    """The extension's type, and its payload."""
    if isinstance(item, Decimal):
        if not item.is_finite():
            raise ValueError(f"a decimal cannot be {item}")
        return 1, f"{item:f}"
    if not isinstance(item, (time, datetime)):
        return 2, item.isoformat()
    code, zone = (3 if isinstance(item, time) else 4), ""
    if hasattr(item, "text"):
        return code, item.text
    if item.tzinfo:
        if isinstance(item, time):
            raise ValueError("a time of day cannot have a zone")
        item, zone = item.astimezone(UTC).replace(tzinfo=None), "Z"
    text = item.isoformat()
    return code, (text.rstrip("0") if item.microsecond else text) + zone
