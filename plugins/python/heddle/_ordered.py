"""Keys whose byte order is their value order, as `docs/encodings.md` specifies."""

import dataclasses
import math
import struct

from ._scalars import Scalar, to_text
from ._shapes import check_integer, plain, text_or_bytes

_DOUBLE = struct.Struct(">d")
_SIGN, _ALL = 1 << 63, (1 << 64) - 1
_QUIET_NAN = 0x7FF8 << 48
_CONSTANTS = {0x01: None, 0x02: False, 0x03: True}
_MAX_DEPTH = 128


def pack(item: object, depth: int = _MAX_DEPTH) -> bytes:
    if isinstance(item, str):
        item = item.encode()
    if isinstance(item, bytes):
        return b"\x30" + item.replace(b"\0", b"\0\xff") + b"\0\x01"
    if item is None:
        return b"\x01"
    if isinstance(item, bool):
        return b"\x03" if item else b"\x02"
    if isinstance(item, int):
        return _integer(item)
    if isinstance(item, float):
        # Adding zero turns -0.0 into 0.0.
        bits = _QUIET_NAN if math.isnan(item) else int.from_bytes(_DOUBLE.pack(item + 0.0))
        return b"\x28" + (bits ^ (_ALL if bits & _SIGN else _SIGN)).to_bytes(8)
    if depth == 0:
        raise ValueError(f"it nests more than {_MAX_DEPTH} deep, or holds itself")
    if isinstance(item, (tuple, list)):
        return b"\x40" + b"".join([pack(part, depth - 1) for part in item]) + b"\0"
    if isinstance(item, (dict, set, frozenset)):
        raise ValueError(f"a key cannot hold a {type(item).__name__}; use a tuple")
    if isinstance(item, Scalar):
        return pack(to_text(item)[1])
    if dataclasses.is_dataclass(item):
        return pack([getattr(item, field.name) for field in dataclasses.fields(item)], depth)
    return pack(plain(item), depth)


def _integer(number: int) -> bytes:
    check_integer(number)
    if number >= 0:
        size = (number.bit_length() + 7) >> 3
        return ((0x18 + size) << 8 * size | number).to_bytes(size + 1)
    size = ((~number).bit_length() + 7) >> 3 or 1
    return ((0x19 - size << 8 * size) + number).to_bytes(size + 1)


def unpack(cell: bytes) -> object:
    try:
        item, end = _read(cell, 0, _MAX_DEPTH)
    except IndexError:
        raise ValueError("it stops short") from None
    if end != len(cell):
        raise ValueError("it is not one whole key")
    return item


def _read(cell: bytes, at: int, depth: int) -> tuple[object, int]:
    tag = cell[at]
    at += 1
    if tag == 0x30:
        # A zero that belongs to the string is followed by `ff`.
        end = cell.index(b"\0\x01", at)
        return text_or_bytes(cell[at:end].replace(b"\0\xff", b"\0")), end + 2
    if 0x10 <= tag <= 0x20:
        size = abs(tag - 0x18)
        number = int.from_bytes(cell[at : at + size])
        return number - (1 << 8 * size) if tag < 0x18 else number, at + size
    if tag == 0x28:
        bits = int.from_bytes(cell[at : at + 8])
        bits ^= _SIGN if bits & _SIGN else _ALL
        return _DOUBLE.unpack(bits.to_bytes(8))[0], at + 8
    if tag in _CONSTANTS:
        return _CONSTANTS[tag], at
    if tag != 0x40 or depth == 0:
        raise ValueError("its bytes do not follow that encoding, or nest too deep")
    items = []
    while cell[at]:
        item, at = _read(cell, at, depth - 1)
        items.append(item)
    return tuple(items), at + 1
