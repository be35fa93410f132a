"""Write Heddle processors, initializers and committers in Python.

A plugin is `src/plugin.py`, which marks what it offers. This is word count:

    @heddle.map
    def split(line: str, counts: heddle.Combiner[int]) -> None:
        for word in line.split():
            counts.add(word, 1)

    @heddle.reduce
    def count(word: str, counts: Iterator[int], out: heddle.Output) -> None:
        out.emit(word, sum(counts))

Annotations say how keys and values are read.
"""

from ._cells import U64, Nullable, Raw
from ._committer import Committer, Destination, StagedFile
from ._errors import Fatal
from ._initializer import Event, Source, Split, send_event
from ._offers import committer, initializer, map, map_keyed, processor, reduce
from ._output import Combiner, Output
from ._processor import Group, Processor, Record, StreamProcessor
from ._rows import Row
from ._scalars import Map
from ._services import config, count, job_id, job_name, observe, secret, side_file
from ._state import KeyList, KeyMap, ListState, MapState, ValueState
from ._storage import Entry, Storage
from ._task import Task
from ._time import now, saw_time, watermark
from ._timers import Clock, Timer, Timers

__all__ = [
    "U64",
    "Clock",
    "Combiner",
    "Committer",
    "Destination",
    "Entry",
    "Event",
    "Fatal",
    "Group",
    "KeyList",
    "KeyMap",
    "ListState",
    "Map",
    "MapState",
    "Nullable",
    "Output",
    "Processor",
    "Raw",
    "Record",
    "Row",
    "Source",
    "Split",
    "StagedFile",
    "Storage",
    "StreamProcessor",
    "Task",
    "Timer",
    "Timers",
    "ValueState",
    "committer",
    "config",
    "count",
    "initializer",
    "job_id",
    "job_name",
    "map",
    "map_keyed",
    "now",
    "observe",
    "processor",
    "reduce",
    "saw_time",
    "secret",
    "send_event",
    "side_file",
    "watermark",
]
