"""Between Python values, cells and columns, as `docs/encodings.md` specifies."""

import enum
import functools
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

from . import _host, _msgpack, _ordered
from ._errors import Fatal, Misconfigured
from ._rows import row_shape, rows
from ._shapes import WrongType, converters, name_of, text_or_bytes

UNIT, BYTES, UNSIGNED, SIGNED, FLOAT, ORDERED, MSGPACK = range(7)
_NAMES = ("unit", "bytes", "u64", "i64", "f64", "ordered", "msgpack")
_NUMBERS = {UNSIGNED: "Q", SIGNED: "q", FLOAT: "d"}
_PACK_U64, _PACK_I64, _PACK_F64 = (struct.Struct("<" + code).pack for code in "Qqd")
_NULL = b"\xc0"
_SHOWN = 120

Cell = tuple[int, bytes]


class U64(int):
    """An integer to emit as the value encoding `u64`. A plain one is `i64`."""


@dataclass(frozen=True, slots=True)
class Nullable:
    """Wraps a key or value that may be `None`, or of several types, on one edge.

    It is then always `ordered` or `msgpack`, like an `Option` in Rust.
    """

    item: object


@dataclass(frozen=True, slots=True)
class Raw:
    """A key or value of any type, still encoded. Read one to pass it on unchanged."""

    encoding: int
    data: bytes


def encoding_name(encoding: int) -> str:
    return _NAMES[encoding] if encoding < len(_NAMES) else str(encoding)


def _flat(item: object) -> Cell | None:
    if isinstance(item, str):
        return BYTES, item.encode()
    if isinstance(item, (bytes, bytearray, memoryview)):
        return BYTES, bytes(item)
    if item is None:
        return UNIT, b""
    if isinstance(item, Raw):
        return item.encoding, item.data
    return None


def encode_key(key: object) -> Cell:
    if type(key) is str:
        return BYTES, key.encode()
    if isinstance(key, enum.Enum):
        key = key.value
    return _flat(key) or (ORDERED, ordered(key))


def encode_value(value: object) -> Cell:
    if isinstance(value, enum.Enum):
        value = value.value
    if isinstance(value, int) and type(value) is not bool:
        try:
            if type(value) is U64:
                return UNSIGNED, _PACK_U64(value)
            return SIGNED, _PACK_I64(value)
        except struct.error:
            raise Misconfigured(
                "an integer value must be from -2^63 to 2^63 - 1, or a `heddle.U64` from 0 "
                "to 2^64 - 1; write a larger one as text"
            ) from None
    if isinstance(value, float):
        return FLOAT, _PACK_F64(value)
    return _flat(value) or (MSGPACK, packed(value))


def ordered(key: object) -> bytes:
    return _write(_ordered.pack, key, "key")


def packed(value: object) -> bytes:
    return _write(_msgpack.pack, value, "value")


def _write(pack: Callable[[object], bytes], item: object, role: str) -> bytes:
    try:
        return pack(item.item if type(item) is Nullable else item)
    except ValueError as problem:
        kind = type(item).__name__
        raise Misconfigured(f"cannot write this `{kind}` as a {role}: {problem}") from None


def _unpacker(encoding: int) -> Callable[[bytes], object]:
    if encoding in _NUMBERS:
        number = struct.Struct("<" + _NUMBERS[encoding]).unpack
        return lambda cell: number(cell)[0]
    unpackers: dict[int, Callable[[bytes], object]] = {
        UNIT: lambda _: None,
        BYTES: text_or_bytes,
        ORDERED: _ordered.unpack,
        MSGPACK: _msgpack.unpack,
    }
    if encoding not in unpackers:
        raise Misconfigured(f"this SDK does not know the encoding {encoding}")
    return unpackers[encoding]


def _reader(encoding: int, shape: Any, role: str) -> Callable[[bytes], Any]:
    if shape is Raw:
        return functools.partial(Raw, encoding)
    if shape is bytes and encoding == BYTES:
        return bytes
    unpack, convert = _unpacker(encoding), converters[shape]
    wanted = f"a {role} of encoding `{encoding_name(encoding)}` as `{name_of(shape)}`"
    advice = (
        "; read it as the type that it was written as (a line of a file is a `str` or `bytes` "
        "value, and a row a `heddle.Row[...]`)"
    )
    if row := row_shape(shape):
        convert, wanted = rows[row], f"the row as `{name_of(row)}`"
        advice = "" if encoding == MSGPACK else '; give the input a `format` such as "csv"'

    def read(cell: bytes) -> Any:
        try:
            return convert(unpack(cell))
        except ValueError as problem:
            # What one producer emits is of one type, so the next record would fail too.
            if row:
                is_of_type = encoding != MSGPACK
            elif encoding in (MSGPACK, ORDERED):
                is_of_type = (encoding, cell) != (MSGPACK, _NULL)
            else:
                is_of_type = isinstance(problem, WrongType)
            error = Misconfigured if is_of_type else Fatal
            raise error(f"cannot read {wanted}: {problem}{advice}") from None

    def read_text(cell: bytes) -> Any:
        try:
            return cell.decode()
        except UnicodeDecodeError:
            pass
        return read(cell)

    return read_text if shape is str and encoding == BYTES else read


reader: Callable[[int, Any, str], Callable[[bytes], Any]] = functools.cache(_reader)
"""Gives a function that reads cells of an encoding as a type. The text names them in errors."""


def show(encoding: int, cell: bytes) -> str:
    """The start of a cell, for messages."""
    if encoding == BYTES:
        start = cell[:_SHOWN].decode(errors="replace")
        return repr(start) + ("..." if len(cell) > _SHOWN else "")
    try:
        if len(cell) <= 2 * _SHOWN:
            return repr(_unpacker(encoding)(cell))
    except (ValueError, Fatal):
        pass
    return f"{len(cell)} bytes of {encoding_name(encoding)}"


def cells(column: Any) -> list[bytes]:
    data: bytes = column.data
    if column.encoding == UNIT:
        return [b""] * int(column.len)
    if column.encoding in _NUMBERS:
        return [data[at : at + 8] for at in range(0, len(data), 8)]
    return [data[start:end] for start, end in pairwise([0, *column.ends])]


def read_span(column: Any, start: int, stop: int, shape: Any) -> Iterator[Any]:
    """Some of a column's values."""
    encoding, data, ends = column.encoding, column.data, column.ends
    if encoding in _NUMBERS:
        if shape in (Any, float if encoding == FLOAT else int):
            layout = f"<{stop - start}{_NUMBERS[encoding]}"
            return iter(struct.unpack_from(layout, data, 8 * start))
        span = [data[at : at + 8] for at in range(8 * start, 8 * stop, 8)]
    elif encoding == UNIT:
        span = [b""] * (stop - start)
    else:
        bounds = [ends[start - 1] if start else 0, *ends[start:stop]]
        span = [data[first:end] for first, end in pairwise(bounds)]
    return map(reader(encoding, shape, "value"), span)


def column(encoding: int, cells: Sequence[bytes]) -> Any:
    has_ends = encoding != UNIT and encoding not in _NUMBERS
    ends = list(accumulate(map(len, cells))) if has_ends else []
    return _host.data.Column(encoding, len(cells), b"".join(cells), ends)
