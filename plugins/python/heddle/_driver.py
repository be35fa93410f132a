"""Feeds batches to a processor, record by record or key by key."""

from collections.abc import Callable, Sequence
from itertools import repeat
from typing import Any

from . import _host, _saved
from ._cells import cells
from ._culprit import set_aside
from ._effects import handled
from ._errors import Fatal
from ._functions import GroupFunction, RecordFunction
from ._processor import Group, Processor, Record, StreamProcessor
from ._services import warn_if_config_unread
from ._task import Task
from ._time import LATEST, times
from ._timers import Clock


class Driver:
    def __init__(self, make: Callable[[], Processor]) -> None:
        self.task = Task()
        self._processor = _saved.restore(make(), self.task)
        self._processor.open(self.task)
        if getattr(self._processor.group, "__func__", None) is Processor.group:
            _host.failures.ungroup()
        self._tools = _saved.unsaved_attributes(self._processor)
        # The latest watermark that the processor has been told.
        self._told = times.watermark

    def process(self, input: int, batch: Any, event_times: Sequence[int]) -> None:
        name, encodings = (self.task.inputs[input], (batch.keys.encoding, batch.values.encoding))
        processor = self._processor
        each_time = event_times or repeat(None)
        records = zip(cells(batch.keys), cells(batch.values), each_time, strict=False)
        if isinstance(processor, RecordFunction):
            handle = processor.for_encodings(*encodings)
        else:

            def handle(key: bytes, value: bytes) -> None:
                processor.record(Record(name, encodings, key, value, times.current))

        for index, (key, value, times.current) in enumerate(records):
            handled.has_effects = False
            try:
                handle(key, value)
            except BaseException as error:
                if not set_aside(index, error):
                    raise

    def process_groups(self, groups: Any) -> None:
        processor = self._processor
        # Attributes may have taken in some of the values by the time that a key fails.
        may_keep = isinstance(processor, StreamProcessor) or not (
            processor.streams or isinstance(processor, GroupFunction)
        )
        for index, key in enumerate(cells(groups.keys)):
            group = Group(self.task.inputs, groups, index, key)
            handled.has_effects = may_keep
            try:
                processor.group(group)
            except BaseException as error:
                if not set_aside(index, error):
                    raise
            group._is_current = False

    def end_input(self, input: int) -> None:
        self._processor.end_input(self.task.inputs[input])

    def advance(self, clock: Clock, time: int) -> bool:
        """Returns whether to call it again."""
        if clock is Clock.EVENT:
            times.watermark = time
        due = self.task.timers._take_due(clock, time)
        if due is not None:
            for timer in due:
                times.current = timer.time if clock is Clock.EVENT else None
                try:
                    self._processor.timer(timer)
                except BaseException as error:
                    error.add_note(f"while handling {timer}")
                    raise
            return True
        if clock is Clock.EVENT and self._told < time:
            self._told, times.current = time, None
            self._processor.watermark(time)
        # The host passes the watermark on next, and nothing held back may come behind it.
        if self.task.is_streaming:
            self.task._flush()
        return False

    def snapshot(self) -> bytes:
        for name, attribute in _saved.unsaved_attributes(self._processor).items():
            if name not in self._tools or self._tools[name] is not attribute:
                raise Fatal(
                    f"`self.{name}` has changed since `open`, and a checkpoint would lose it; "
                    f"declare it in the class as `{name}: TYPE = DEFAULT` to have it saved, or "
                    f"name it `_{name}` if it may be lost"
                )
        self.task._flush()
        return _saved.save(self._processor, self.task)

    def close(self) -> None:
        # A task that is not checkpointed is told no time, so all of it passes now.
        if not self.task.is_streaming:
            for clock in Clock:
                while self.advance(clock, LATEST):
                    self.task._write_back()
        times.current = None
        self._processor.close()
        self.task._flush()
        if self.task.index == 0:
            warn_if_config_unread()
