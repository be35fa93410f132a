"""Counts words. `job.toml` joins the two processors."""

from collections.abc import Iterator
from dataclasses import dataclass

import heddle


@dataclass
class Config:
    min_length: int


@heddle.map
def split(line: str, counts: heddle.Combiner[int]) -> None:
    config = heddle.config(Config)
    for word in line.split():
        if len(word) >= config.min_length:
            counts.add(word, 1)
        else:
            heddle.count("short words")


@heddle.reduce
def count(word: str, counts: Iterator[int], out: heddle.Output) -> None:
    out.emit(word, sum(counts))
