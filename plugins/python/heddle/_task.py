"""What a processor is told when it opens."""

import operator
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

from . import _host
from ._errors import Misconfigured
from ._output import Combiner, Output
from ._state import ListState, MapState, Table, ValueState
from ._timers import Timers

S = TypeVar("S")
V = TypeVar("V")


class Task:
    """One attempt at one task of a vertex."""

    def __init__(self) -> None:
        self.vertex = _host.fact("vertex")
        self.index = _host.number("task") or 0
        self.parallelism = _host.number("parallelism") or 1
        self.attempt = _host.number("attempt") or 0
        self.is_streaming = _host.flag("streaming")
        """Whether it is checkpointed. Otherwise state and timers last for the attempt."""
        self.inputs: list[str] = [port.name for port in _host.task.inputs()]
        """Each is the vertex at the edge's other end, the edge's own name, or `input`."""
        self._outputs = list(_host.task.outputs())
        self.outputs: list[str] = [port.name for port in self._outputs]
        self.timers = Timers()
        self._buffers: list[Output | Combiner[Any]] = []
        self._tables: dict[str, Table] = {}
        # Numbers the items of all the task's lists.
        self._sequence = 0

    def output(self, name: str | None = None) -> Output:
        """Sends each record to the output with this name, or else to every output."""
        self._buffers.append(output := self._new_output(name))
        return output

    def combiner(
        self, *, merge: Callable[[V, V], V] = operator.add, name: str | None = None
    ) -> Combiner[V]:
        """Like `output`, merging the values of equal keys first."""
        self._buffers.append(combiner := Combiner(self._new_output(name), merge))
        return combiner

    def _new_output(self, name: str | None) -> Output:
        if name is None:
            return Output(dict(enumerate(self._outputs)))
        index = find(self.outputs, "output", name)
        return Output({index: self._outputs[index]})

    def value_state(
        self, name: str, shape: type[V], *, expiry: timedelta | None = None
    ) -> ValueState[V]:
        """Opens the keyed state with this name, which is what a restored task finds it by.

        With `expiry`, an entry is forgotten that long after it last changed, in processing time.
        """
        return ValueState(self._table(name, "value", shape, expiry))

    def list_state(
        self, name: str, shape: type[V], *, expiry: timedelta | None = None
    ) -> ListState[V]:
        """Like `value_state`, for a list by key."""
        return ListState(self._table(name, "list", shape, expiry), self._next_number)

    def map_state(
        self, name: str, subkeys: type[S], shape: type[V], *, expiry: timedelta | None = None
    ) -> MapState[S, V]:
        """Like `value_state`, for a map by key."""
        return MapState(self._table(name, "map", shape, expiry), subkeys)

    def _table(self, name: str, kind: str, shape: Any, expiry: timedelta | None) -> Table:
        if name in self._tables:
            raise Misconfigured(f"the state `{name}` is opened twice; give each its own name")
        table = self._tables[name] = Table(name, kind, shape, expiry)
        return table

    def _next_number(self) -> int:
        self._sequence += 1
        return self._sequence - 1

    def _flush(self) -> None:
        for buffer in self._buffers:
            buffer._flush()

    def _write_back(self) -> None:
        self.timers._send()
        for table in self._tables.values():
            table.write_back()


def find(ports: list[str], kind: str, name: str) -> int:
    if name not in ports:
        listed = ", ".join(f"`{port}`" for port in ports) or "none"
        raise Misconfigured(
            f"the processor needs an {kind} named `{name}`, but the vertex has {listed}; "
            "add it in the job file, or give an edge that `name`"
        )
    return ports.index(name)
