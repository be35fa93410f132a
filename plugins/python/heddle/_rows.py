"""Rows of CSV, JSON Lines and Parquet files, whose text is parsed where a type is asked for."""

import re
import types
import typing
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from ._scalars import Scalar, to_text
from ._shapes import Convert, Converters, Mismatch

T = TypeVar("T")


class _AsRow:
    pass


Row = Annotated[T, _AsRow]
"""`Row[Order]` reads a row as a dataclass whose fields are named for its columns.

A cell of text becomes a number or a `bool` only where the field asks for one, so `007` stays as it
is in a `str`. An optional field is `None` for a null, an empty cell and a missing column.
"""

_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
_INTEGER = re.compile(r"[-+]?[0-9]+")


def row_shape(shape: Any) -> Any:
    """The `T` of a `Row[T]`, or else `None`."""
    return shape.__origin__ if _AsRow in getattr(shape, "__metadata__", ()) else None


def _integer(text: str) -> int:
    if not _INTEGER.fullmatch(text):
        raise ValueError
    return int(text)


def _float(text: str) -> float:
    if "_" in text or not text.isascii():
        raise ValueError
    return float(text)


def _parsing(exact: Convert, parse: Callable[[str], object], wanted: str) -> Convert:
    def convert(item: object) -> object:
        if not isinstance(item, str):
            if not isinstance(item, Scalar):
                return exact(item)
            item = to_text(item)[1]
        try:
            return parse(item.strip())
        except (ValueError, KeyError):
            if not item:
                raise Mismatch("it is empty; add `| None` to the field to allow that") from None
            raise Mismatch(f"{item[:100]!r} is not {wanted}") from None

    return convert


class _Rows(Converters):
    def __init__(self) -> None:
        super().__init__(refuses_unknown_keys=False)
        known = self._known
        known[int] = _parsing(known[int], _integer, "a whole number")
        known[float] = _parsing(known[float], _float, "a number")
        known[bool] = _parsing(known[bool], lambda text: _BOOLEANS[text.lower()], "true or false")

    def _union(self, shape: Any, parts: tuple[Any, ...]) -> Convert:
        convert = super()._union(shape, parts)
        if types.NoneType not in parts:
            return convert
        return lambda item: None if item == "" else convert(item)

    def _may_be_missing(self, shape: Any) -> bool:
        return types.NoneType in typing.get_args(shape) and typing.get_origin(shape) in (
            typing.Union,
            types.UnionType,
        )


rows = _Rows()
