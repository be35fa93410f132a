"""What every kind of plugin can ask of the host: config, counters, the log and side files."""

import functools
import json
import logging
from collections.abc import Callable
from typing import Any, TypeVar

from . import _host
from ._errors import Misconfigured
from ._shapes import Converters, Mismatch
from ._time import EARLIEST, LATEST

T = TypeVar("T")

_READ_BYTES = 1 << 20

_counts: dict[str, int] = {}
_observed: dict[str, list[int]] = {}
_configs: dict[Any, Any] = {}


def config(shape: type[T]) -> T:
    """The `config` table of the vertex, input or output being served, as a dataclass or a dict.

    It is read once, so a function may call this for each record. A field of the wrong type, or
    a key that `shape` does not have, fails the job.
    """
    if shape not in _configs:
        convert = Converters(refuses_unknown_keys=True)[shape]
        try:
            _configs[shape] = convert(json.loads(_host.host().config()))
        except Mismatch as mismatch:
            joint = " " if mismatch.path else ": "
            raise Misconfigured(f"the `config` in the job file is wrong{joint}{mismatch}") from None
    found: T = _configs[shape]
    return found


def warn_if_config_unread() -> None:
    if not _configs and _host.host().config() != "{}":
        _host.host().log(2, "the job file gives a `config`, but the plugin did not read it")


def job_id() -> str:
    """The job's id, which no other job has."""
    return _host.fact("job-id")


def job_name() -> str:
    """The `name` in the job file."""
    return _host.fact("job-name")


def count(name: str, amount: int = 1) -> None:
    """Adds to a counter in the job's summary."""
    _counts[name] = _counts.get(name, 0) + amount


def observe(name: str, number: int) -> None:
    """Adds a number to an accumulator: a count, sum, minimum, maximum and histogram."""
    _observed.setdefault(name, []).append(_checked(name, number))


def _checked(name: str, number: int) -> int:
    if isinstance(name, str) and isinstance(number, int) and EARLIEST <= number <= LATEST:
        return number
    raise Misconfigured(
        f"counters and accumulators take a `str` and a 64-bit `int`: {name!r}, {number!r}"
    )


def report() -> None:
    """At the end of each call."""
    while _counts:
        name, amount = _counts.popitem()
        _host.host().count(name, _checked(name, amount))
    while _observed:
        _host.host().observe(*_observed.popitem())


def secret(name: str) -> str:
    """The value of a secret that the job file lists."""
    value: str | None = _host.host().secret(name)
    if value is None:
        raise Misconfigured(f"the job has no secret named `{name}`; list it under `secrets`")
    return value


def side_file(name: str) -> bytes:
    """All of a file that is listed under `files` in the job file."""
    size = _host.host().side_file_size(name)
    if size is None:
        raise Misconfigured(
            f"the job has no side file named `{name}`; list it under `files` in the job file"
        )
    return read_range(functools.partial(_host.host().read_side_file, name), 0, size)


def read_range(read: Callable[[int, int], bytes], start: int, stop: int) -> bytes:
    """Reads until `stop` or the end of the file."""
    chunks = []
    while start < stop:
        chunk = _host.checked(read, start, min(stop - start, _READ_BYTES), error=OSError)
        if not chunk:
            break
        chunks.append(chunk)
        start += len(chunk)
    return b"".join(chunks)


class JobLog(logging.Handler):
    """Sends what `logging` is given to the job's log."""

    def emit(self, record: logging.LogRecord) -> None:
        if _host.is_running:
            level = min(max(record.levelno // 10 - 1, 0), 3)
            _host.host().log(level, sendable(self.format(record)))


def sendable(text: str) -> str:
    """The bindings trap on a lone surrogate."""
    return text.encode(errors="backslashreplace").decode()
