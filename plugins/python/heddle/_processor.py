"""The classes that processors extend, and what they are handed."""

from collections.abc import Iterator
from itertools import chain
from typing import Any, ClassVar, Self, TypeVar

from . import _host
from ._cells import Raw, read_span, reader
from ._errors import Misconfigured
from ._rows import Row
from ._task import Task, find
from ._timers import Timer

T = TypeVar("T")


class Record:
    """A key and a value. A line of a file is a value whose key is `None`."""

    __slots__ = ("_encodings", "_key", "_time", "_value", "input")

    def __init__(
        self, input: str, encodings: tuple[int, int], key: bytes, value: bytes, time: int | None
    ) -> None:
        self.input = input
        """The name of the input that it came from."""
        self._encodings, self._key, self._value, self._time = (encodings, key, value, time)

    def key(self, shape: type[T]) -> T:
        key: T = reader(self._encodings[0], shape, "key")(self._key)
        return key

    def value(self, shape: type[T]) -> T:
        value: T = reader(self._encodings[1], shape, "value")(self._value)
        return value

    def row(self, shape: type[T]) -> T:
        """Its value, read as `heddle.Row` describes."""
        rows: Any = Row
        row: T = self.value(rows[shape])
        return row

    @property
    def time(self) -> int:
        """Its event time, in milliseconds since the Unix epoch."""
        if self._time is None:
            raise Misconfigured(
                "the record has no event time; send it with `emit_at` along a pipelined edge"
            )
        return self._time


class Group:
    """One key, with its values from every sorted input."""

    def __init__(self, inputs: list[str], groups: Any, index: int, key: bytes) -> None:
        self._inputs, self._groups, self._index, self._key = inputs, groups, index, key
        self._unread = list(groups.sides)
        self._is_current = True

    def key(self, shape: type[T]) -> T:
        key: T = reader(self._groups.keys.encoding, shape, "key")(self._key)
        return key

    def values(self, shape: type[T], input: str | None = None) -> Iterator[T]:
        """The values from one input, or from all, in no particular order.

        They are streamed, so there can be more than fit in memory. Each input can be read once.
        """
        sides = self._groups.sides
        if input is not None:
            wanted = find(self._inputs, "input", input)
            sides = [side for side in sides if side.input == wanted]
            if not sides:
                raise Misconfigured(
                    f"the input `{input}` is not sorted, so its records go to `record`"
                )
        if len(sides) == 1:
            return self._side(sides[0], shape)
        return chain(*[self._side(side, shape) for side in sides])

    def _side(self, side: Any, shape: Any) -> Iterator[Any]:
        if side not in self._unread:
            raise Misconfigured("a group's values can be read only once; keep them in a list")
        self._unread.remove(side)
        index, ends = self._index, side.ends
        values = read_span(side.values, ends[index - 1] if index else 0, ends[index], shape)
        if side.unfinished and index == len(ends) - 1:
            return chain(values, self._rest(side.input, shape))
        return values

    def _rest(self, input: int, shape: Any) -> Iterator[Any]:
        while self._is_current:
            more = _host.task.more_values(input)
            if not more.len:
                return
            yield from read_span(more, 0, more.len, shape)
        raise Misconfigured(
            "a group's values can be read only during its call; keep them in a list"
        )

    def _records(self) -> Iterator[Record]:
        for side in self._groups.sides:
            for value in self._side(side, Raw):
                encodings = (self._groups.keys.encoding, value.encoding)
                yield Record(self._inputs[side.input], encodings, self._key, value.data, None)


class Processor:
    """Extend it, and mark the class with `@heddle.processor`.

    It gets `open`, then `record` for each unsorted input in turn (broadcasts first), then `group`
    for each key of the sorted inputs, then `close`. Defining `group` has its edges sorted.
    """

    streams: ClassVar[bool] = False
    """Set it if a failure may lose all that the processor holds. Streaming jobs need that."""

    def open(self, task: Task) -> None:
        """Gets outputs, config and state."""

    def record(self, record: Record) -> None:
        """Handles a record."""
        raise Misconfigured(
            f"the input `{record.input}` is not sorted, and the processor takes only groups; "
            'feed it by an edge with `route = "hash"`, or give it a `record` method'
        )

    def group(self, group: Group) -> None:
        """Handles one key of the sorted inputs. By default each value goes to `record`."""
        for record in group._records():
            self.record(record)

    def timer(self, timer: Timer) -> None:
        """Handles a timer that has fired. What it emits has the time of an event-time timer."""
        raise Misconfigured("a timer has fired, and the processor has no `timer` method")

    def watermark(self, time: int) -> None:
        """Called when the watermark has advanced, after the timers up to it have fired."""

    def end_input(self, input: str) -> None:
        """Called once for each input that ends, after its last record."""

    def close(self) -> None:
        """Called if all inputs end, after the last timer. It is the last chance to emit."""


class StreamProcessor(Processor):
    """A processor for streaming jobs. Its fields are saved with every checkpoint.

    Declare them as in a dataclass, each with a default. Keep them small, and anything large by
    key. What `open` sets, such as outputs and state, is made anew for each attempt.
    """

    streams = True

    def rescale(self, saved: list[Self], task: Task) -> None:
        """Sets this task's fields from those of all the tasks before the parallelism changed.

        It is called before `open`, and only if some are not the default. To share them out, keep
        `saved[task.index :: task.parallelism]`.
        """
        raise Misconfigured(
            "the parallelism has changed, and the processor has fields that cannot follow a key; "
            "go back to the earlier parallelism, or define `rescale`"
        )
