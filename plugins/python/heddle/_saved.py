"""What a task saves for itself at a checkpoint, in the Rust SDK's layout."""

import dataclasses
import struct
from typing import Any

from . import _host
from ._cells import MSGPACK, packed, reader
from ._errors import Fatal
from ._processor import Processor, StreamProcessor
from ._task import Task
from ._time import times

# A version, then the next number for a list's item.
_HEADER = struct.Struct("<BQ")
_VERSION = 1


def _fields(processor: Any) -> bytes:
    is_saved = isinstance(processor, StreamProcessor) and dataclasses.is_dataclass(processor)
    return packed(processor) if is_saved and dataclasses.fields(processor) else b""


def save(processor: Processor, task: Task) -> bytes:
    own = _fields(processor)
    return _HEADER.pack(_VERSION, task._sequence) + own if own or task._sequence else b""


def restore(fresh: Processor, task: Task) -> Processor:
    """The processor that goes on from the task's checkpoint, if it has one."""
    if not task.is_streaming:
        return fresh
    times.watermark = _host.streams.watermark()
    tasks = _host.streams.restored_tasks()
    if tasks is None:
        return fresh
    earlier = [task.index] if tasks == task.parallelism else range(tasks)
    states = map(_host.streams.restored_state, earlier)
    saved = [_without_header(state, task) for state in states if state is not None]
    if all(own in (b"", _fields(fresh)) for own in saved):
        return fresh
    if not isinstance(fresh, StreamProcessor) or not _fields(fresh):
        raise Fatal(
            "the vertex has saved state that this processor has no place for; go back to the "
            "earlier processor, or rename the vertex and drop its state"
        )
    kind: Any = type(fresh)
    read = reader(MSGPACK, kind, "saved processor")
    processors: list[StreamProcessor] = [read(own) if own else kind() for own in saved]
    if tasks == task.parallelism:
        return processors[0]
    fresh.rescale(processors, task)
    return fresh


def _without_header(saved: bytes, task: Task) -> bytes:
    if not saved:
        return saved
    if len(saved) < _HEADER.size or saved[0] != _VERSION:
        raise Fatal("the task's saved state was not written by this SDK, or by a later one")
    task._sequence = max(task._sequence, _HEADER.unpack_from(saved)[1])
    return saved[_HEADER.size :]


def unsaved_attributes(processor: Processor) -> dict[str, object]:
    """Those that a checkpoint would lose, and that are not marked so by a leading `_`."""
    if not isinstance(processor, StreamProcessor):
        return {}
    fields = getattr(processor, "__dataclass_fields__", {})
    attributes = getattr(processor, "__dict__", {}).items()
    return {name: it for name, it in attributes if name not in fields and name[0] != "_"}
