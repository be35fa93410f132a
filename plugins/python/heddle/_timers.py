"""Timers by key, in event time or processing time. The host holds and checkpoints them."""

import enum
from collections.abc import Iterator
from typing import TypeVar

from . import _host
from ._cells import BYTES, cells, column, encode_key, reader, show
from ._effects import handled
from ._time import LATEST, checked

K = TypeVar("K")

# How many are sent to the host, or fired, in one call.
_BATCH = 4096


class Clock(enum.Enum):
    """What a timer is set by: the watermark, or `heddle.now()`."""

    EVENT = 0
    PROCESSING = 1


class Timer:
    """A timer that has fired."""

    __slots__ = ("_encoding", "_key", "clock", "tag", "time")

    def __init__(self, clock: Clock, encoding: int, key: bytes, time: int, tag: bytes) -> None:
        self._encoding, self._key = encoding, key
        self.clock, self.time, self.tag = clock, time, tag

    def key(self, shape: type[K]) -> K:
        key: K = reader(self._encoding, shape, "key")(self._key)
        return key

    def __str__(self) -> str:
        return f"the timer for {self.time} of the key {show(self._encoding, self._key)}"


class Timers:
    """Sets timers for `StreamProcessor.timer`. Get it from `Task.timers`.

    A timer is its clock, key, time and tag, so setting one twice sets it once. When all inputs
    have ended, the event-time timers fire, and then those of processing time set until then.
    """

    def __init__(self) -> None:
        # Changes of one kind, on their way to the host: a clock, whether they cancel, an encoding.
        self._kind = (Clock.EVENT, False, BYTES)
        self._changes: list[tuple[bytes, bytes, int]] = []
        # Taken from the host, and not yet fired, cancelled or set anew.
        self._due: set[tuple[Clock, bytes, bytes, int]] = set()
        # Processing time has run out, so a timer that sets the next would never end.
        self._is_over = False

    def set(self, key: object, time: int, *, tag: bytes = b"", clock: Clock = Clock.EVENT) -> None:
        if not (self._is_over and clock is Clock.PROCESSING):
            self._change(clock, False, key, time, tag)

    def cancel(
        self, key: object, time: int, *, tag: bytes = b"", clock: Clock = Clock.EVENT
    ) -> None:
        self._change(clock, True, key, time, tag)

    def _change(self, clock: Clock, cancels: bool, key: object, time: int, tag: bytes) -> None:
        if not isinstance(tag, bytes) or not isinstance(clock, Clock):
            raise TypeError("a timer's tag is `bytes`, and its clock a `heddle.Clock`")
        encoding, cell = encode_key(key)
        handled.has_effects = True
        if (clock, cancels, encoding) != self._kind or len(self._changes) == _BATCH:
            self._send()
            self._kind = (clock, cancels, encoding)
        self._changes.append((cell, tag, checked(time)))
        self._due.discard((clock, cell, tag, time))

    def _send(self) -> None:
        if self._changes:
            (clock, cancels, encoding), changes, self._changes = (self._kind, self._changes, [])
            keys, tags, times = zip(*changes, strict=True)
            change = _host.timers.cancel if cancels else _host.timers.set
            change(clock.value, column(encoding, keys), column(BYTES, tags), list(times))

    def _take_due(self, clock: Clock, until: int) -> Iterator[Timer] | None:
        """Some of the timers that are due, or `None` if there are no more."""
        self._send()
        due = _host.timers.take_due(clock.value, until, _BATCH)
        if not due.times:
            return None
        self._is_over |= (clock, until) == (Clock.PROCESSING, LATEST)
        taken = list(zip(cells(due.keys), cells(due.tags), due.times, strict=True))
        self._due = {(clock, *timer) for timer in taken}
        return (
            Timer(clock, due.keys.encoding, key, time, tag)
            for key, tag, time in taken
            if (clock, key, tag, time) in self._due
        )
