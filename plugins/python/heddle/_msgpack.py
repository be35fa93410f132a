"""MessagePack, byte for byte as the Rust SDK writes it."""

import struct
from collections.abc import Callable

from ._scalars import KINDS, MAP, Map, Scalar, from_text, to_text
from ._shapes import check_integer, plain

_FLOAT = struct.Struct(">Bd").pack
_NUMBERS = {tag: struct.Struct(">" + code) for tag, code in enumerate("fdBHIQbhiq", start=0xCA)}
# The width of each header's length, and what follows it.
_BINARY = {0xC4: 1, 0xC5: 2, 0xC6: 4}
_TEXT = {0xD9: 1, 0xDA: 2, 0xDB: 4}
_ARRAY = {0xDC: 2, 0xDD: 4}
_MAP = {0xDE: 2, 0xDF: 4}
_EXTENSION = {0xC7: 1, 0xC8: 2, 0xC9: 4}
_WIDTHS = _BINARY | _TEXT | _ARRAY | _MAP | _EXTENSION
# The tags of extensions that have these lengths, and so no header.
_FIXED_TAGS = {1 << step: 0xD4 + step for step in range(5)}
_CONSTANTS = {0xC0: None, 0xC2: False, 0xC3: True}
_MAX_DEPTH = 128


def pack(item: object) -> bytes:
    out = bytearray()
    _write(item, out, _MAX_DEPTH)
    return bytes(out)


def _write(item: object, out: bytearray, depth: int) -> None:
    if isinstance(item, str):
        text = item.encode()
        _header(out, len(text), _TEXT, 0xA0, 32)
        out += text
    elif item is None:
        out.append(0xC0)
    elif isinstance(item, bool):
        out.append(0xC2 + item)
    elif isinstance(item, int):
        _integer(item, out)
    elif isinstance(item, float):
        out += _FLOAT(0xCB, item)
    elif isinstance(item, bytes):
        _header(out, len(item), _BINARY, 0, 0)
        out += item
    elif depth == 0:
        raise ValueError(f"it nests more than {_MAX_DEPTH} deep, or holds itself")
    elif isinstance(item, (list, tuple)):
        _header(out, len(item), _ARRAY, 0x90, 16)
        for element in item:
            _write(element, out, depth - 1)
    elif isinstance(item, Map):
        _write(dict(item), entries := bytearray(), depth)
        _extension(MAP, entries, out)
    elif isinstance(item, dict):
        _header(out, len(item), _MAP, 0x80, 16)
        for key, value in item.items():
            _write(key, out, depth - 1)
            _write(value, out, depth - 1)
    elif isinstance(item, Scalar):
        code, payload = to_text(item)
        _extension(code, payload.encode(), out)
    else:
        _write(plain(item), out, depth)


def _extension(code: int, payload: bytes | bytearray, out: bytearray) -> None:
    if len(payload) in _FIXED_TAGS:
        out.append(_FIXED_TAGS[len(payload)])
    else:
        _header(out, len(payload), _EXTENSION, 0, 0)
    out.append(code)
    out += payload


def _header(out: bytearray, length: int, tags: dict[int, int], short_tag: int, short: int) -> None:
    if length < short:
        out.append(short_tag + length)
        return
    for tag, width in tags.items():
        if length >> 8 * width == 0:
            out.append(tag)
            out += length.to_bytes(width)
            return
    raise ValueError("it has 2^32 items or more")


def _integer(number: int, out: bytearray) -> None:
    if -32 <= number < 128:
        out.append(number & 0xFF)
        return
    check_integer(number)
    bits = number.bit_length() if number > 0 else (~number).bit_length() + 1
    size = ((bits - 1) >> 3).bit_length()
    out.append((0xCC if number > 0 else 0xD0) + size)
    out += number.to_bytes(1 << size, signed=number < 0)


def unpack(cell: bytes) -> object:
    try:
        item, end = _read(cell, 0, _MAX_DEPTH)
    except (IndexError, struct.error):
        raise ValueError("it stops short") from None
    if end != len(cell):
        raise ValueError("it is not one whole MessagePack value")
    return item


def _read(cell: bytes, at: int, depth: int) -> tuple[object, int]:
    tag = cell[at]
    at += 1
    if tag < 0x80:
        return tag, at
    if 0xA0 <= tag < 0xC0:
        end = at + tag - 0xA0
        return cell[at:end].decode(), end
    if tag >= 0xE0:
        return tag - 0x100, at
    if tag in _NUMBERS:
        number = _NUMBERS[tag]
        return number.unpack_from(cell, at)[0], at + number.size
    if tag in _CONSTANTS:
        return _CONSTANTS[tag], at
    if tag < 0xA0:
        length = tag & 0x0F
    elif tag in _WIDTHS:
        start, at = at, at + _WIDTHS[tag]
        length = int.from_bytes(cell[start:at])
    elif 0xD4 <= tag <= 0xD8:
        length = 1 << tag - 0xD4
    else:
        raise ValueError(f"this SDK does not know the MessagePack type {tag:#x}")
    if tag in _TEXT:
        return cell[at : at + length].decode(), at + length
    if tag in _BINARY:
        return cell[at : at + length], at + length
    if depth == 0:
        raise ValueError(f"it nests more than {_MAX_DEPTH} deep")
    read: Callable[[bytes, int, int, int], tuple[object, int]]
    if tag < 0xA0 or tag >= 0xDC:
        read = _read_map if tag < 0x90 or tag in _MAP else _read_array
    else:
        read = _read_extension
    return read(cell, at, length, depth - 1)


def _read_extension(cell: bytes, at: int, length: int, depth: int) -> tuple[object, int]:
    code, end = cell[at], at + 1 + length
    if code in KINDS:
        return from_text(KINDS[code], cell[at + 1 : end].decode()), end
    if code == MAP and isinstance(entries := _read(cell, at + 1, depth)[0], dict):
        return Map(entries), end
    raise ValueError(f"this SDK does not know the MessagePack extension {code}")


def _read_array(cell: bytes, at: int, length: int, depth: int) -> tuple[object, int]:
    items = []
    for _ in range(length):
        item, at = _read(cell, at, depth)
        items.append(item)
    return items, at


def _read_map(cell: bytes, at: int, length: int, depth: int) -> tuple[object, int]:
    entries = {}
    for _ in range(length):
        key, at = _read(cell, at, depth)
        value, at = _read(cell, at, depth)
        entries[key if type(key) is str else _hashable(key)] = value
    return entries, at


def _hashable(key: object) -> object:
    if isinstance(key, dict):
        # A dataclass can be read from its fields in order.
        key = list(key.values())
    return tuple(map(_hashable, key)) if isinstance(key, list) else key
