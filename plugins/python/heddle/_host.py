"""The plugin contract as Python. Only this module knows where the imports come from."""

import importlib
import sys
from typing import Any

from ._errors import Fatal


class _Absent:
    """Stands in outside the sandbox, so that a plugin's plain functions can be tested there."""

    def __getattr__(self, name: str) -> Any:
        raise Fatal("this works only in a job, or under `heddle test`")


def _bindings(module: str) -> Any:
    return importlib.import_module(module) if sys.platform == "wasi" else _Absent()


data = _bindings("wit_world.imports.data")
events = _bindings("wit_world.imports.events")
failures = _bindings("wit_world.imports.failures")
splits = _bindings("wit_world.imports.splits")
state = _bindings("wit_world.imports.state")
storage = _bindings("wit_world.imports.storage")
streams = _bindings("wit_world.imports.streams")
task = _bindings("wit_world.imports.task")
timers = _bindings("wit_world.imports.timers")
catalog = _bindings("wit_world.exports.catalog")
types = _bindings("componentize_py_types")
_host = _bindings("wit_world.imports.host")

is_running = False


def host() -> Any:
    """The `host` interface, which would trap if it were called while the plugin is built."""
    if not is_running:
        raise Fatal(
            "no job is running yet, since a plugin's modules are imported when it is built; "
            "move this call into a function, or into a processor's `open`"
        )
    return _host


def fact(name: str) -> str:
    return str(host().fact(name) or "")


def flag(name: str) -> bool:
    return fact(name) == "true"


def number(name: str) -> int | None:
    text = fact(name)
    return int(text) if text else None


def checked(function: Any, *arguments: object, error: type[Exception]) -> Any:
    """Calls an import that returns a `result`, and raises its message as an `error`."""
    try:
        return function(*arguments)
    except types.Err as refusal:
        raise error(refusal.value) from None
