"""Packs emitted records into batches."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from . import _host
from ._cells import BYTES, Raw, column, encode_key, encode_value, encoding_name
from ._culprit import SHARED_NOTE
from ._effects import handled
from ._errors import Misconfigured
from ._time import checked, saw_time, times

V = TypeVar("V")

# Large enough to make the call cheap, small enough to stay in the cache.
_BATCH_BYTES = 128 << 10
# About what Python needs for an entry of a dict, with a short key and a number.
_ENTRY_BYTES = 128


class Output:
    """Where a processor sends records. Get one as an argument, or from its `Task`."""

    def __init__(self, ports: dict[int, Any]) -> None:
        self._ports = ports
        self._routed = [port for port in ports.values() if port.route == "plugin"]
        self._keys: list[bytes] = []
        self._values: list[bytes] = []
        self._times: list[int] = []
        self._partitions: list[int] = []
        self._bytes = 0
        # The encodings of the batch's keys and values, and whether its records have no times.
        self._kind: tuple[int, int, bool] | None = None

    def emit(self, key: object, value: object) -> None:
        """Sends a record. Use `None` for no key or no value.

        In a stream it has the event time of the record or timer that is being handled.
        All keys on an edge must have one encoding, and so must all values.
        """
        self._add(key, value, times.current)

    def emit_at(self, time: int, key: object, value: object) -> None:
        """Sends a record with an event time, in milliseconds since the Unix epoch.

        If the vertex reads an input, the latest such time sets the split's watermark.
        """
        self._add(key, value, checked(time))
        saw_time(time)

    def emit_to(self, partition: int, key: object, value: object) -> None:
        """Sends a record to the task numbered `partition`, along a `plugin` edge."""
        if not self._routed:
            raise Misconfigured('`emit_to` needs an edge with `route = "plugin"`')
        if not isinstance(partition, int) or not 0 <= partition < self.partitions:
            raise Misconfigured(f"there is no task {partition!r}; the edge has {self.partitions}")
        self._add(key, value, times.current, partition)

    @property
    def partitions(self) -> int:
        """How many tasks `emit_to` can choose from."""
        return min((int(port.partitions) for port in self._routed), default=1)

    def _add(
        self, key: object, value: object, time: int | None, partition: int | None = None
    ) -> None:
        key_encoding, key_cell = encode_key(key)
        value_encoding, value_cell = encode_value(value)
        handled.has_effects = True
        kind = (key_encoding, value_encoding, time is None)
        if kind != self._kind:
            self._change(kind)
        if partition is not None:
            self._partitions.append(partition)
        elif self._routed:
            name = self._routed[0].name
            raise Misconfigured(
                f'the edge to `{name}` has `route = "plugin"`, so records need `emit_to`'
            )
        self._keys.append(key_cell)
        self._values.append(value_cell)
        if time is not None:
            self._times.append(time)
        self._bytes += len(key_cell) + len(value_cell) + 8
        if self._bytes >= _BATCH_BYTES:
            self._flush()

    def _change(self, kind: tuple[int, int, bool]) -> None:
        edges = [port.name for port in self._ports.values() if port.route != "sink"]
        if edges and self._kind and self._kind[:2] != kind[:2]:
            old, new = (", ".join(map(encoding_name, it[:2])) for it in (self._kind, kind))
            raise Misconfigured(
                f"the records sent to `{edges[0]}` changed encoding from ({old}) to ({new}); "
                "emit one type of key and one type of value, or wrap each in `heddle.Nullable`"
            )
        self._flush()
        self._kind = kind

    def _flush(self) -> None:
        if not self._keys or not self._kind:
            return
        keys, values = (column(self._kind[0], self._keys), column(self._kind[1], self._values))
        batch = _host.data.Batch(keys, values)
        for index, port in self._ports.items():
            partitions = self._partitions if port.route == "plugin" else []
            if self._times:
                _host.streams.emit_at(index, batch, self._times, partitions)
            elif partitions:
                _host.task.emit_to(index, batch, partitions)
            else:
                _host.task.emit(index, batch)
        self._keys, self._values, self._times, self._partitions = [], [], [], []
        self._bytes = 0


class Combiner(Generic[V]):
    """An output that merges the values of equal keys before it sends them, by default adding."""

    def __init__(self, out: Output, merge: Callable[[V, V], V]) -> None:
        self._out = out
        self._merge = merge
        self._totals: dict[object, V] = {}
        self._bytes = 0
        self._most_bytes = min((_host.number("memory") or 0) // 8, 48 << 20)

    def add(self, key: object, value: V) -> None:
        """Merges `value` into the key's total."""
        if type(key) is not str:
            # Python takes 1, 1.0 and True for one key, and the encodings do not.
            encoding, cell = encode_key(key)
            key = cell if encoding == BYTES else (encoding, cell)
        totals, handled.has_effects = self._totals, True
        try:
            if key in totals:
                totals[key] = self._merge(totals[key], value)
                return
            totals[key] = value
            self._bytes += _ENTRY_BYTES + len(key[1] if isinstance(key, tuple) else key)
            if self._bytes > self._most_bytes:
                self._flush()
        except Exception as error:
            error.add_note(SHARED_NOTE)
            raise

    def _flush(self) -> None:
        totals, self._totals, self._bytes = self._totals, {}, 0
        for key, total in totals.items():
            self._out._add(Raw(*key) if isinstance(key, tuple) else key, total, None)
        self._out._flush()
