"""The decorators that say what a plugin offers, under the name of the function or class."""

import dataclasses
import inspect
import re
from collections.abc import Callable
from typing import Any, TypeVar

from ._committer import Committer
from ._errors import Fatal
from ._functions import GroupFunction, RecordFunction, annotations
from ._initializer import Source
from ._processor import Processor, StreamProcessor

F = TypeVar("F", bound=Callable[..., None])
Init = TypeVar("Init", bound=Callable[[Source], None])
P = TypeVar("P", bound=type[Processor])
C = TypeVar("C", bound=type[Committer[Any]])


@dataclasses.dataclass
class Offer:
    traits: list[str]
    make: Callable[[], Any]


# By kind and name.
offers: dict[tuple[str, str], Offer] = {}


def _offer(kind: str, item: Any, traits: list[str], make: Callable[[], Any]) -> None:
    name = item.__name__
    if isinstance(item, type):
        name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()
    if (kind, name) in offers:
        raise Fatal(f"the plugin has two {kind}s named `{name}`; rename one")
    offers[kind, name] = Offer(traits, make)


def _streaming(kind: Any) -> list[str]:
    return ["streaming"] if kind.streams else []


def map(function: F) -> F:
    """Offers `function(value, out)`, which is called for each record."""
    _offer("processor", function, ["streaming"], lambda: RecordFunction(function, "value, out"))
    return function


def map_keyed(function: F) -> F:
    """Offers `function(key, value, out)`, which is called for each record."""
    names = "key, value, out"
    _offer("processor", function, ["streaming"], lambda: RecordFunction(function, names))
    return function


def reduce(function: F) -> F:
    """Offers `function(key, values, out)`, which is called for each key.

    `values` is an `Iterator[V]`, which is streamed and can be read once, or a `list[V]`.
    """
    _offer("processor", function, ["grouped"], lambda: GroupFunction(function))
    return function


def processor(kind: P) -> P:
    """Offers a `Processor` or a `StreamProcessor`. `PerUser` gets the name `per_user`."""
    if not isinstance(kind, type) or not issubclass(kind, Processor):
        raise Fatal("`@heddle.processor` goes on a class that extends `heddle.Processor`")
    if issubclass(kind, StreamProcessor) and "__dataclass_fields__" not in vars(kind):
        dataclasses.dataclass(kind)
    parameters = inspect.signature(kind).parameters.values()
    for it in parameters:
        if it.default is it.empty and it.kind not in (it.VAR_POSITIONAL, it.VAR_KEYWORD):
            raise Fatal(
                f"`{kind.__name__}` is made with no arguments, so its `{it.name}` needs a default; "
                "outputs and state are no fields, and are only set in `open`"
            )
    grouped = [] if kind.group is Processor.group else ["grouped"]
    _offer("processor", kind, grouped + _streaming(kind), kind)
    return kind


def initializer(function: Init) -> Init:
    """Offers `function(source)`, which divides an input among tasks."""
    annotations(function, "source")
    _offer("initializer", function, [], lambda: function)
    return function


def committer(kind: C) -> C:
    """Offers a `Committer`. `DailyReports` gets the name `daily_reports`."""
    if not isinstance(kind, type) or not issubclass(kind, Committer):
        raise Fatal("`@heddle.committer` goes on a class that extends `heddle.Committer`")
    _offer("committer", kind, _streaming(kind), kind)
    return kind


def check() -> None:
    """Finds faulty signatures when the plugin is built, once every annotation can be resolved."""
    if not offers:
        raise Fatal("the plugin offers nothing; mark a function with `@heddle.map`")
    for offer in offers.values():
        if not isinstance(offer.make, type):
            offer.make()
