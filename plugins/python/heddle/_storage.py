"""The files of the input or output being served."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from . import _host
from ._services import read_range

_MAX_DEPTH = 64


@dataclass(frozen=True)
class Entry:
    """A file or folder."""

    path: str
    """From the root."""
    is_folder: bool
    size: int
    version: str
    """Changes when the file does."""

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


def _call(function: Any, *arguments: object) -> Any:
    return _host.checked(function, *arguments, error=OSError)


def _path(path: str) -> str:
    """The bindings trap on any other type, which would lose the traceback."""
    if not isinstance(path, str):
        raise TypeError(f"a path is a `str`, not {path!r}")
    return path


def _bytes(contents: bytes | str) -> bytes:
    return contents.encode() if isinstance(contents, str) else bytes(memoryview(contents))


class Storage:
    """The files below an input's or output's root, and no others. An initializer can only read.

    Paths are relative to the root, with `/` between names; the empty path is the root itself.
    A name is hidden if it starts with `.`, or with `_` and has no `=`. A failure raises an
    `OSError`.
    """

    def stat(self, path: str) -> Entry | None:
        """Describes what is at `path`, if anything is."""
        found = _call(_host.storage.stat, _path(path))
        return None if found is None else Entry(path, found.is_folder, found.size, found.version)

    def exists(self, path: str) -> bool:
        return self.stat(path) is not None

    def list(self, folder: str = "", *, hidden: bool = False) -> list[Entry]:
        """What a folder holds, in name order. A missing folder holds nothing."""
        entries = _call(_host.storage.list_folder, _path(folder), bool(hidden))
        above = f"{folder}/" if folder else ""
        return [Entry(above + it.name, it.is_folder, it.size, it.version) for it in entries]

    def walk(self, folder: str = "") -> Iterator[Entry]:
        """Every visible file and folder below `folder`, each folder before what it holds."""
        if folder.count("/") >= _MAX_DEPTH:
            raise OSError(f"`{folder}` is over {_MAX_DEPTH} folders deep; is a link in a loop?")
        for entry in self.list(folder):
            yield entry
            if entry.is_folder:
                yield from self.walk(entry.path)

    def read(self, path: str, start: int = 0, stop: int | None = None) -> bytes:
        """Reads a file, or as much of a range as it has."""
        file = self.stat(path)
        if file is None or file.is_folder:
            raise FileNotFoundError(f"there is no file `{path}`")
        start, stop, _ = slice(start, stop).indices(file.size)
        return read_range(functools.partial(_host.storage.read, path), start, stop)

    def read_text(self, path: str) -> str:
        """Reads a whole file as UTF-8, without a byte order mark."""
        return self.read(path).decode("utf-8-sig")

    def write(self, path: str, contents: bytes | str) -> None:
        """Creates or replaces a file, and any folders above it.

        Readers may see it half written: to avoid that, write it in the staging folder and rename it.
        """
        _call(_host.storage.write, _path(path), _bytes(contents))

    def append(self, path: str, contents: bytes | str) -> None:
        """Adds to the end of a file that `write` made."""
        _call(_host.storage.append, _path(path), _bytes(contents))

    def rename(self, source: str, target: str) -> None:
        """Moves a file in one step, replacing what is at `target` and making folders as needed."""
        _call(_host.storage.rename, _path(source), _path(target))

    def remove(self, path: str) -> None:
        """Removes a file, or a folder with all that it holds. A missing path is no error."""
        _call(_host.storage.remove, _path(path))

    def remove_if_empty(self, folder: str) -> None:
        _call(_host.storage.remove_if_empty, _path(folder))

    def check_removable(self, path: str) -> None:
        """Fails as removing this file, or this folder once it is empty, would."""
        _call(_host.storage.check_removable, _path(path))

    def sync(self) -> None:
        """Waits until every change so far is on disk, so that no later one can overtake it."""
        _call(_host.storage.sync)
