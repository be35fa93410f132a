"""Publishing an output once, or not at all."""

import abc
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

from . import _host
from ._storage import Storage

Prepared = TypeVar("Prepared")


@dataclass(frozen=True)
class StagedFile:
    """What a task's winning attempt wrote. A task without records writes no file."""

    path: str
    vertex: str
    task: int
    size: int
    records: int


class Destination:
    """The output that a committer serves."""

    def __init__(self) -> None:
        self.storage = Storage()
        self.path = _host.fact("path")
        """For messages."""
        self.format = _host.fact("format")
        self.overwrite = _host.flag("overwrite")
        """Whether existing output may be replaced."""
        self.staging = _host.fact("staging")
        """The hidden folder where this job's attempts write."""
        self.is_streaming = _host.flag("streaming")
        self.checkpoint = _host.number("checkpoint")
        """In a streaming job, an id that never repeats. Put it in the files' names."""
        self.is_last = _host.flag("last") or not self.is_streaming
        """No commit will follow this one. Only then may the staging folder be removed."""
        self.is_continuing = _host.flag("continuing")
        """An earlier checkpoint wrote here, so neither refuse nor replace what is there."""

    def publish(self, file: StagedFile, target: str) -> None:
        """Moves a staged file to `target`, unless an earlier call already has."""
        if self.storage.exists(file.path):
            self.storage.rename(file.path, target)
            return
        published = self.storage.stat(target)
        if published is None or published.size != file.size:
            raise FileNotFoundError(f"the staged file `{file.path}` is gone from `{self.path}`")


class Committer(abc.ABC, Generic[Prepared]):
    """Publishes the files that tasks staged. Mark the class with `@heddle.committer`.

    Each step runs in a fresh instance, on any worker, and again if that worker is lost. So the
    steps share nothing but storage and what `prepare` returns, and each must be safe to repeat.
    """

    streams: ClassVar[bool] = False
    """Set it if the committer heeds `is_last`, `is_continuing` and `checkpoint`."""

    @abc.abstractmethod
    def setup(self, output: Destination) -> None:
        """Runs before any task. Refuse here an output that must not be written."""

    @abc.abstractmethod
    def prepare(self, output: Destination, files: list[StagedFile]) -> Prepared:
        """Changes nothing that readers see, and returns what `commit` must not decide twice."""

    @abc.abstractmethod
    def commit(self, output: Destination, files: list[StagedFile], prepared: Prepared) -> None:
        """Publishes `files` and removes the staging folder, finishing what an earlier call began."""

    def abort(self, output: Destination) -> None:
        """Removes the staging folder, leaving alone all that was there before the job."""
        output.storage.remove(output.staging)
