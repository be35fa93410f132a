"""Keyed state: a value, a list or a map for each key.

What a call reads or writes is cached until the call ends, and then written to the host if its bytes
have changed. A value can therefore be changed in place, as in a dict.
"""

from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any, Generic, TypeVar, overload

from . import _host
from ._cells import (
    MSGPACK,
    ORDERED,
    UNIT,
    cells,
    column,
    encode_key,
    encoding_name,
    ordered,
    packed,
    reader,
)
from ._effects import handled
from ._errors import Misconfigured
from ._time import LATEST, now

S = TypeVar("S")
V = TypeVar("V")
D = TypeVar("D")

_ABSENT: Any = object()
# Stands for the stored bytes of an entry that was assigned to. No value packs to it.
_ASSIGNED = b""
_UNCHANGING = {object, type(None), bool, int, float, str, bytes}
_FIRST_PAGE, _LARGEST_PAGE = 16, 4096


def _lend(value: V) -> V:
    """Whoever gets a value may change it in place."""
    if type(value) not in _UNCHANGING:
        handled.has_effects = True
    return value


class _Cached:
    """What the call has touched of one key."""

    __slots__ = ("stored", "unsent", "values")

    def __init__(self) -> None:
        self.values: dict[bytes, Any] = {}
        # What the host has for each, or `None` if it has nothing.
        self.stored: dict[bytes, bytes | None] = {}
        # Those assigned or removed, which a scan must not miss.
        self.unsent: set[bytes] = set()


class Table:
    def __init__(self, name: str, kind: str, shape: Any, expiry: timedelta | None) -> None:
        self._name, self._kind = name, kind
        self._subkeys = UNIT if kind == "value" else ORDERED
        self._read = reader(MSGPACK, shape, f"value of the state `{name}`")
        self._lifetime_ms = None if expiry is None else expiry // timedelta(milliseconds=1)
        # The first key settles these.
        self._number, self._keys = -1, -1
        self._cache: dict[bytes, _Cached] = {}

    def key(self, key: object) -> bytes:
        encoding, cell = encode_key(key)
        if encoding != self._keys:
            self._open(encoding)
        return cell

    def _open(self, keys: int) -> None:
        if self._keys >= 0:
            raise Misconfigured(
                f"the state `{self._name}` was given a key of encoding `{encoding_name(keys)}` "
                f"after one of `{encoding_name(self._keys)}`; use one type of key"
            )
        shape = (self._name, self._kind, keys, self._subkeys, MSGPACK)
        self._number, self._keys = (
            _host.checked(_host.state.open, *shape, error=Misconfigured),
            keys,
        )

    def _cached(self, key: bytes) -> _Cached:
        cached = self._cache.get(key)
        if cached is None:
            cached = self._cache[key] = _Cached()
        return cached

    def get(self, key: bytes, subkey: bytes) -> Any:
        cached = self._cached(key)
        if subkey not in cached.values:
            wanted = column(self._keys, [key]), column(self._subkeys, [subkey])
            found = _host.state.get(self._number, *wanted)
            self._keep(cached, subkey, found.values.data if found.expires_at[0] else None)
        return _lend(cached.values[subkey])

    def _keep(self, cached: _Cached, subkey: bytes, stored: bytes | None) -> None:
        cached.values[subkey] = _ABSENT if stored is None else self._read(stored)
        cached.stored[subkey] = stored

    def put(self, key: bytes, subkey: bytes, value: object) -> None:
        cached, handled.has_effects = self._cached(key), True
        cached.values[subkey], cached.stored[subkey] = value, _ASSIGNED
        cached.unsent.add(subkey)

    def clear(self, key: bytes) -> None:
        handled.has_effects = True
        self._cache.pop(key, None)
        _host.state.clear(self._number, column(self._keys, [key]))

    def scan(self, key: bytes, start: bytes) -> Iterator[tuple[bytes, Any]]:
        limit = _FIRST_PAGE
        while True:
            cached = self._cached(key)
            self._write([(key, cached, subkey) for subkey in cached.unsent])
            cached.unsent.clear()
            page = _host.state.scan(self._number, key, start, limit)
            if not page.expires_at:
                return
            for subkey, stored in zip(cells(page.subkeys), cells(page.values), strict=True):
                if self._cache.get(key) is not cached:
                    # The key has been cleared meanwhile.
                    break
                if subkey not in cached.values:
                    self._keep(cached, subkey, stored)
                start = subkey + b"\0"
                if cached.values[subkey] is not _ABSENT:
                    yield subkey, _lend(cached.values[subkey])
            limit = min(4 * limit, _LARGEST_PAGE)

    def write_back(self) -> None:
        cache, self._cache = self._cache, {}
        self._write([(key, it, subkey) for key, it in cache.items() for subkey in it.values])

    def _write(self, entries: list[tuple[bytes, _Cached, bytes]]) -> None:
        expires_at = LATEST if self._lifetime_ms is None else now() + self._lifetime_ms
        changes = []
        for key, cached, subkey in entries:
            value = cached.values[subkey]
            stored = None if value is _ABSENT else packed(value)
            if stored != cached.stored[subkey]:
                cached.stored[subkey] = stored
                changes.append((key, subkey, stored or b"", expires_at if stored else 0))
        if changes:
            keys, subkeys, values, expiries = zip(*changes, strict=True)
            columns = map(column, (self._keys, self._subkeys, MSGPACK), (keys, subkeys, values))
            _host.state.put(self._number, *columns, list(expiries))


class _Entries(Generic[S, V]):
    """The methods of a dict that need no iteration."""

    def __init__(self, table: Table, place: Callable[[S], tuple[bytes, bytes]]) -> None:
        self._table, self._place = table, place

    def __getitem__(self, key: S) -> V:
        value: V = self._table.get(*self._place(key))
        if value is _ABSENT:
            raise KeyError(key)
        return value

    def __setitem__(self, key: S, value: V) -> None:
        self._table.put(*self._place(key), value)

    def __delitem__(self, key: S) -> None:
        """Unlike in a dict, a missing entry is no error."""
        self._table.put(*self._place(key), _ABSENT)

    def __contains__(self, key: S) -> bool:
        return self._table.get(*self._place(key)) is not _ABSENT

    @overload
    def get(self, key: S) -> V | None: ...
    @overload
    def get(self, key: S, default: D) -> V | D: ...
    def get(self, key: S, default: object = None) -> object:
        value = self._table.get(*self._place(key))
        return default if value is _ABSENT else value

    def setdefault(self, key: S, default: V) -> V:
        place = self._place(key)
        value: V = self._table.get(*place)
        if value is _ABSENT:
            self._table.put(*place, value := default)
        return value

    @overload
    def pop(self, key: S) -> V: ...
    @overload
    def pop(self, key: S, default: D) -> V | D: ...
    def pop(self, key: S, default: object = _ABSENT) -> object:
        value = self[key] if default is _ABSENT else self.get(key, default)
        del self[key]
        return value


class ValueState(_Entries[object, V]):
    """One value for each key, used like a dict. Get it from `Task.value_state`.

    Like all keyed state it is checkpointed, may be larger than memory, and moves with its key when
    the parallelism changes. So the key must be one that the vertex's `hash` edges carry.
    A value can be changed in place until the method that got it returns.
    """

    def __init__(self, table: Table) -> None:
        super().__init__(table, lambda key: (table.key(key), b""))

    def __iter__(self) -> Iterator[object]:
        raise TypeError("the keys of state cannot be listed; set a timer to visit one later")


class KeyMap(_Entries[S, V]):
    """What a `MapState` holds for one key, in the order of its subkeys."""

    def __init__(self, table: Table, key: bytes, subkeys: Any) -> None:
        super().__init__(table, lambda subkey: (key, ordered(subkey)))
        self._key, self._subkey = key, reader(ORDERED, subkeys, "subkey")

    def items(self, start: S | None = None) -> Iterator[tuple[S, V]]:
        """The entries, leaving out those before `start`."""
        entries = self._table.scan(self._key, b"" if start is None else ordered(start))
        return ((self._subkey(subkey), value) for subkey, value in entries)

    def values(self) -> Iterator[V]:
        return (value for _, value in self._table.scan(self._key, b""))

    def __iter__(self) -> Iterator[S]:
        return (subkey for subkey, _ in self.items())

    def __bool__(self) -> bool:
        return any(self._table.scan(self._key, b""))

    def clear(self) -> None:
        self._table.clear(self._key)


class MapState(Generic[S, V]):
    """An ordered map for each key: `state[key][subkey] = value`. See `ValueState`."""

    def __init__(self, table: Table, subkeys: Any) -> None:
        self._table, self._subkeys = table, subkeys

    def __getitem__(self, key: object) -> KeyMap[S, V]:
        return KeyMap(self._table, self._table.key(key), self._subkeys)

    # Otherwise `in` would try the keys 0, 1, 2 and so on, for ever.
    __iter__ = None


class KeyList(Generic[V]):
    """What a `ListState` holds for one key, in the order in which it was added."""

    def __init__(self, table: Table, key: bytes, next_number: Callable[[], int]) -> None:
        self._table, self._key, self._next_number = table, key, next_number

    def append(self, item: V) -> None:
        """Adds an item, without reading the others."""
        self._table.put(self._key, ordered(self._next_number()), item)

    def __iter__(self) -> Iterator[V]:
        return (item for _, item in self._table.scan(self._key, b""))

    def __bool__(self) -> bool:
        return any(self._table.scan(self._key, b""))

    def clear(self) -> None:
        self._table.clear(self._key)


class ListState(Generic[V]):
    """A list for each key: `state[key].append(item)`. See `ValueState`."""

    def __init__(self, table: Table, next_number: Callable[[], int]) -> None:
        self._table, self._next_number = table, next_number

    def __getitem__(self, key: object) -> KeyList[V]:
        return KeyList(self._table, self._table.key(key), self._next_number)

    __iter__ = None
