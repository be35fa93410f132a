"""Event time and processing time, both in milliseconds since the Unix epoch."""

import time

from . import _host
from ._effects import handled

EARLIEST, LATEST = -(1 << 63), (1 << 63) - 1


class _Times:
    __slots__ = ("current", "now", "seen", "watermark")

    def __init__(self) -> None:
        # The event time of what is being handled, which a plain `emit` passes on.
        self.current: int | None = None
        # The latest that the host has yet to be told of.
        self.seen = EARLIEST
        self.watermark = EARLIEST
        self.now: int | None = None


times = _Times()


def watermark() -> int:
    """No record with an earlier time is still to come, but for late ones.

    It is -2^63 until there is one, and 2^63 - 1 once all inputs have ended.
    """
    return times.watermark


def now() -> int:
    """The processing time. It is read once for each batch of records."""
    if times.now is None:
        times.now = time.time_ns() // 1_000_000
    return times.now


def saw_time(time: int) -> None:
    """Lets the watermark of the split being read advance, for a record that is not passed on."""
    if checked(time) > times.seen:
        times.seen, handled.has_effects = time, True


def checked(time: int) -> int:
    """The bindings trap on a number that does not fit, which would lose the traceback."""
    if not isinstance(time, int) or not EARLIEST <= time <= LATEST:
        raise TypeError(f"a time is a 64-bit `int` of milliseconds since 1970, not {time!r}")
    return time


def report() -> None:
    """At the end of each call."""
    seen, times.seen = times.seen, EARLIEST
    times.now = times.current = None
    if seen != EARLIEST:
        _host.streams.saw_time(seen)
