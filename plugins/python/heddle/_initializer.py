"""Dividing an input among tasks."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from . import _host
from ._cells import MSGPACK, packed, reader
from ._effects import handled
from ._storage import Entry, Storage

T = TypeVar("T")


@dataclass(frozen=True)
class Split:
    """Something for a task to read."""

    _split: Any

    @classmethod
    def file(cls, file: Entry, start: int = 0, stop: int | None = None) -> Self:
        """A file, or the records that start within these bytes of it. Any offsets divide it well.

        The task fails if the file has changed since it was listed.
        """
        start, stop, _ = slice(start, stop).indices(file.size)
        span = _host.splits.FileRange(file.path, start, stop, file.version)
        return cls(_host.splits.Split_File(span))

    @classmethod
    def opaque(cls, label: str, payload: bytes | str) -> Self:
        """What the processor gets as one record's value. `label` names the split in messages."""
        data = payload.encode() if isinstance(payload, str) else bytes(memoryview(payload))
        return cls(_host.splits.Split_Opaque(_host.splits.Payload(str(label), data)))


@dataclass(frozen=True)
class Event:
    """What a task passed to `send_event`."""

    vertex: str
    task: int
    payload: bytes

    def value(self, shape: type[T]) -> T:
        value: T = reader(MSGPACK, shape, "event")(self.payload)
        return value


def send_event(value: object) -> None:
    """From a processor, tells the initializers whose input lists its vertex under `after`."""
    _host.events.send(packed(value))
    handled.has_effects = True


class Source:
    """The input that an initializer divides. With no tasks the vertex succeeds without running."""

    def __init__(self) -> None:
        self.storage = Storage()
        self.path = _host.fact("path")
        """For messages."""
        self.pattern = _host.fact("pattern")
        """The glob that selects the input below the storage's root; empty for all of it."""
        self.format = _host.fact("format")
        self.slots = _host.number("slots") or 1
        """How many tasks the cluster can run at once."""
        self.wanted_tasks = _host.number("tasks")
        """The vertex's `parallelism`, if the job file sets it."""
        self.is_followed = _host.flag("follow")
        """If so, the initializer runs again and again, and must list all there is each time."""

    def events(self) -> list[Event]:
        """What the vertices in the input's `after` sent, by vertex, then task, then as sent."""
        return [Event(it.vertex, it.task, it.payload) for it in _host.events.received()]

    def add_task(self, *splits: Split, near: Iterable[str] = ()) -> None:
        """Adds a task that reads `splits` in order, if it can on a host named in `near`."""
        _host.splits.add_task([split._split for split in splits], [str(host) for host in near])
