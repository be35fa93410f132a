"""Processors that are a single function, whose annotations say what it is given."""

import inspect
import typing
from collections.abc import Callable
from typing import Any

from ._cells import reader
from ._errors import Fatal
from ._output import Combiner, Output
from ._processor import Group, Processor, Record
from ._task import Task


def annotations(function: Callable[..., object], names: str) -> list[Any]:
    """The type of each parameter, which must be as many as the `names` that describe them."""
    parameters = inspect.signature(function).parameters
    if len(parameters) != len(names.split(",")):
        raise Fatal(f"`{function.__name__}` must take ({names})")
    if inspect.isgeneratorfunction(function) or inspect.iscoroutinefunction(function):
        raise Fatal(
            f"`{function.__name__}` would never run, since it is `async` or has a `yield`; "
            "make it a plain function, and send records with `out.emit`"
        )
    hints = typing.get_type_hints(function, include_extras=True)
    return [hints.get(name, Any) for name in parameters]


class _Function(Processor):
    def __init__(self, function: Callable[..., None], names: str) -> None:
        self._function = function
        *self._shapes, out = annotations(function, names)
        out = typing.get_origin(out) or out
        if out not in (Output, Combiner, Any):
            raise Fatal(
                f"the last parameter of `{function.__name__}` must be a `heddle.Output` "
                "or a `heddle.Combiner`"
            )
        self._combines = out is Combiner

    def open(self, task: Task) -> None:
        self._out: object = task.combiner() if self._combines else task.output()


class RecordFunction(_Function):
    streams = True

    def for_encodings(self, keys: int, values: int) -> Callable[[bytes, bytes], None]:
        function, out = self._function, self._out
        read_value = reader(values, self._shapes[-1], "value")
        if len(self._shapes) == 1:
            return lambda _, value: function(read_value(value), out)
        read_key = reader(keys, self._shapes[0], "key")
        return lambda key, value: function(read_key(key), read_value(value), out)

    def record(self, record: Record) -> None:
        self.for_encodings(*record._encodings)(record._key, record._value)


class GroupFunction(_Function):
    def __init__(self, function: Callable[..., None]) -> None:
        super().__init__(function, "key, values, out")
        self._key, values = self._shapes
        self._value = (*typing.get_args(values), Any)[0]
        self._wants_list = (typing.get_origin(values) or values) is list

    def group(self, group: Group) -> None:
        values = group.values(self._value)
        self._function(
            group.key(self._key), list(values) if self._wants_list else values, self._out
        )
