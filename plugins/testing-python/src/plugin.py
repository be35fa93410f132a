"""Guests for the tests of the Python SDK. The cases in `tests` say what each must do."""

import logging
import random
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from typing import Any

import heddle


@heddle.map_keyed
def echo(key: object, value: object, out: heddle.Output) -> None:
    out.emit(heddle.Nullable(key), heddle.Nullable(value))


@heddle.reduce
def total(key: str, numbers: Iterator[int], out: heddle.Output) -> None:
    out.emit(key, sum(numbers))


@heddle.map
def draw(line: str, out: heddle.Output) -> None:
    print("printed", line)
    logging.getLogger(__name__).warning("logged %s", line)
    out.emit(None, random.getrandbits(62))


@dataclass
class Order:
    code: str
    count: int
    price: Decimal
    day: date
    is_gift: bool
    discount: float | None


@heddle.map
def orders(order: heddle.Row[Order], out: heddle.Output) -> None:
    cost = order.count * order.price
    out.emit((order.day, order.code), [str(cost), order.is_gift, order.discount])


@heddle.map
def rows(row: heddle.Row[dict[str, Any]], out: heddle.Output) -> None:
    out.emit(None, row)


@dataclass
class Limits:
    most: int


@dataclass
class Config:
    limits: list[Limits] = field(default_factory=list)


def invert(text: str) -> float:
    return 1 / int(text)


@heddle.map
def inverse(line: str, out: heddle.Output) -> None:
    heddle.config(Config)
    out.emit(line, invert(line))


@heddle.processor
class Fussy(heddle.Processor):
    """Passes each line on, and keeps it in a list that it reads at `close`."""

    def open(self, task: heddle.Task) -> None:
        self.kept, self.out = task.value_state("kept", list[str]), task.output()

    def record(self, record: heddle.Record) -> None:
        line = record.value(str)
        if line == "early":
            raise ValueError("too early")
        if line != "changing":
            self.out.emit(None, line)
        self.kept.setdefault(0, []).append(line)
        if line in ("late", "changing"):
            raise ValueError("too late")

    def close(self) -> None:
        self.out.emit(None, "+".join(self.kept[0]))


class Counting(heddle.Processor):
    def open(self, task: heddle.Task) -> None:
        self.counted, self.out = 0, task.output()

    def count(self, value: str) -> None:
        if "error" in value:
            raise ValueError("it tastes bad")
        self.counted += 1

    def close(self) -> None:
        self.out.emit("total", self.counted)


@heddle.processor
class Adder(Counting):
    def record(self, record: heddle.Record) -> None:
        self.count(record.value(str))


@heddle.processor
class GroupAdder(Counting):
    def group(self, group: heddle.Group) -> None:
        for value in group.values(str):
            self.count(value)


@heddle.processor
class Blunder(heddle.Processor):
    """Makes the mistake that each line names."""

    def open(self, task: heddle.Task) -> None:
        self.task = task
        self.totals: heddle.Combiner[Any] = task.combiner()

    def record(self, record: heddle.Record) -> None:
        match record.value(str):
            case "file":
                heddle.side_file("unlisted")
            case "number":
                record.value(int)
            case "output":
                self.task.output("unlisted")
            case "reworded":
                try:
                    heddle.secret("unlisted")
                except heddle.Fatal as error:
                    raise ValueError("no token") from error
            case line:
                self.totals.add("all", None if line == "none" else 1)


@heddle.processor
class Join(heddle.Processor):
    def open(self, task: heddle.Task) -> None:
        self.joined, self.alone = task.output("output"), task.output("alone")
        self.mark = heddle.side_file("mark").decode().split()[0]

    def group(self, group: heddle.Group) -> None:
        names = list(group.values(str, "names"))
        for amount in group.values(int, "amounts"):
            for name in names:
                self.joined.emit(name + self.mark, amount)
            if not names:
                self.alone.emit(group.key(int), amount)


@heddle.map
def stamp(line: str, out: heddle.Output) -> None:
    time, key, amount = line.split()
    out.emit_at(int(time), key, int(amount))


@heddle.processor
class Tally(heddle.StreamProcessor):
    """Reports a key once it has been silent for 10 ms."""

    reports: int = 0

    def open(self, task: heddle.Task) -> None:
        self.latest = task.value_state("latest", int)
        self.amounts = task.list_state("amounts", int)
        self.times = task.map_state("times", int, list[int])
        self.timers, self.out = task.timers, task.output()

    def record(self, record: heddle.Record) -> None:
        key, amount = record.key(str), record.value(int)
        latest = self.latest.get(key, record.time)
        self.timers.cancel(key, latest + 10)
        self.latest[key] = max(latest, record.time)
        self.timers.set(key, self.latest[key] + 10)
        self.amounts[key].append(amount)
        self.times[key].setdefault(amount, []).append(record.time)
        heddle.count("records")

    def timer(self, timer: heddle.Timer) -> None:
        key = timer.key(str)
        self.reports += 1
        self.out.emit(key, [list(self.amounts[key]), list(self.times[key].items())])
        del self.latest[key]
        self.amounts[key].clear()
        self.times[key].clear()

    def close(self) -> None:
        heddle.count("reports", self.reports)


@heddle.processor
class Undeclared(heddle.StreamProcessor):
    def record(self, record: heddle.Record) -> None:
        self.last = record.value(int)
