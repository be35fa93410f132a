"""The component's exports. componentize-py finds each class by its interface's name."""

import functools
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from . import _culprit, _host, _services, _time
from ._cells import MSGPACK, packed, reader
from ._committer import Destination, StagedFile
from ._driver import Driver
from ._errors import Fatal
from ._functions import annotations
from ._initializer import Source
from ._offers import offers
from ._timers import Clock

Arguments = ParamSpec("Arguments")
T = TypeVar("T")

_driver: Driver | None = None


def _export(function: Callable[Arguments, T]) -> Callable[Arguments, T]:
    """Settles what the plugin's code put off, and turns an exception into the call's error."""

    @functools.wraps(function)
    def call(*arguments: Arguments.args, **named: Arguments.kwargs) -> T:
        try:
            if not _host.is_running:
                _start()
            result = function(*arguments, **named)
            if _driver:
                _driver.task._write_back()
            _services.report()
            _time.report()
            return result
        except BaseException as error:
            message = _explain(error)
        raise _host.types.Err(message)

    return call


def _start() -> None:
    _host.is_running = True
    # It was seeded when the plugin was built, so every task would draw the same numbers.
    if "random" in sys.modules:
        sys.modules["random"].seed()


def _explain(error: BaseException) -> str:
    if isinstance(error, Fatal):
        _host.host().mark_fatal()
    return _culprit.describe(error)


def _make(kind: str, name: str) -> Any:
    if (kind, name) not in offers:
        raise Fatal(f"the plugin has no {kind} named `{name}`")
    return offers[kind, name].make()


def _open() -> Driver:
    if _driver is None:
        raise Fatal("no processor is open")
    return _driver


class Catalog:
    def describe(self) -> list[Any]:
        return [_host.catalog.Offer(name, kind, it.traits) for (kind, name), it in offers.items()]


class Processor:
    @_export
    def open(self, name: str) -> None:
        global _driver
        _driver = Driver(lambda: _make("processor", name))

    @_export
    def process(self, input: int, records: Any) -> None:
        _open().process(input, records, [])

    @_export
    def process_groups(self, records: Any) -> None:
        _open().process_groups(records)

    @_export
    def end_input(self, input: int) -> None:
        _open().end_input(input)

    @_export
    def close(self) -> None:
        _open().close()


class Streaming:
    @_export
    def process_at(self, input: int, records: Any, times: list[int]) -> None:
        _open().process(input, records, times)

    @_export
    def advance(self, clock: int, time: int) -> bool:
        return clock < len(Clock) and _open().advance(Clock(clock), time)

    @_export
    def flush(self, state: bool) -> None:
        _open().task._flush()

    @_export
    def snapshot(self) -> bytes:
        return _open().snapshot()


class Initializer:
    @_export
    def initialize(self, name: str) -> None:
        _make("initializer", name)(Source())
        _services.warn_if_config_unread()


def _staged(files: list[Any]) -> list[StagedFile]:
    return [StagedFile(it.path, it.vertex, it.task, it.size, it.records) for it in files]


class Committer:
    @_export
    def setup(self, name: str) -> None:
        _make("committer", name).setup(Destination())

    @_export
    def prepare(self, name: str, files: list[Any]) -> bytes:
        committer = _make("committer", name)
        prepared = packed(committer.prepare(Destination(), _staged(files)))
        # After the decision to commit it would be too late to find that it cannot be read.
        _read_prepared(committer, prepared)
        return prepared

    @_export
    def commit(self, name: str, files: list[Any], prepared: bytes) -> None:
        committer = _make("committer", name)
        committer.commit(Destination(), _staged(files), _read_prepared(committer, prepared))

    @_export
    def abort(self, name: str) -> None:
        _make("committer", name).abort(Destination())


def _read_prepared(committer: Any, prepared: bytes) -> object:
    shape = annotations(committer.commit, "output, files, prepared")[2]
    return reader(MSGPACK, shape, "result of `prepare`")(prepared)
