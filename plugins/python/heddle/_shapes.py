"""Between plain data, which the encodings hold, and the types that annotations name."""

import dataclasses
import difflib
import enum
import types
import typing
from collections import abc
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from ._errors import Misconfigured
from ._scalars import KINDS, Scalar, from_text, to_text

Convert = Callable[[Any], Any]


class Mismatch(ValueError):
    """Data is not of the wanted type."""

    def __init__(self, problem: str) -> None:
        super().__init__(problem)
        self.problem = problem
        self.path = ""

    def below(self, step: object) -> "Mismatch":
        self.path = (f"[{step}]" if isinstance(step, int) else f".{step}") + self.path
        return self

    def __str__(self) -> str:
        place = f"at `{self.path.removeprefix('.')}`: " if self.path else ""
        return place + self.problem


class WrongType(Mismatch):
    """Its type is wrong, and not its contents."""


def plain(item: object) -> object:
    """What stands for an item that the encodings have no type for."""
    if dataclasses.is_dataclass(item) and not isinstance(item, type):
        return {field.name: getattr(item, field.name) for field in dataclasses.fields(item)}
    if isinstance(item, enum.Enum):
        return item.value
    if isinstance(item, (bytearray, memoryview)):
        return bytes(item)
    if isinstance(item, abc.Mapping):
        return dict(item)
    if isinstance(item, abc.Set):
        # A set's own order differs from one build to the next.
        try:
            return sorted(item)
        except TypeError:
            return sorted(item, key=repr)
    if isinstance(item, abc.Sequence):
        return list(item)
    raise ValueError(
        f"a `{type(item).__name__}` has no encoding; use text, bytes, numbers, `None`, "
        "decimals, dates, times, tuples, lists, sets, dicts, enums and dataclasses"
    )


def check_integer(number: int) -> None:
    if not -(1 << 63) <= number < 1 << 64:
        raise ValueError("an integer must be from -2^63 to 2^64 - 1; write it as text")


def text_or_bytes(cell: bytes) -> str | bytes:
    try:
        return cell.decode()
    except UnicodeDecodeError:
        return cell


def name_of(shape: Any) -> str:
    return shape.__name__ if type(shape) in (type, enum.EnumType) else str(shape)


def _wrong(found: object, wanted: str) -> Mismatch:
    kinds: dict[type, str] = {
        str: "text",
        dict: "a table",
        list: "a list",
        tuple: "a tuple",
        bytes: "bytes",
    }
    return WrongType(f"found {kinds.get(type(found)) or f'`{found}`'}, not {wanted}")


def _text(item: object) -> str:
    if isinstance(item, bytes):
        item = text_or_bytes(item)
        if isinstance(item, bytes):
            raise Mismatch("it is not UTF-8")
    if isinstance(item, str):
        return item
    if isinstance(item, Scalar):
        return to_text(item)[1]
    raise _wrong(item, "text")


def _bytes(item: object) -> bytes:
    if isinstance(item, bytes):
        return item
    if isinstance(item, str):
        return item.encode()
    raise _wrong(item, "bytes")


def _float(item: object) -> float:
    if type(item) is float or type(item) is int:
        return float(item)
    raise _wrong(item, "a number")


def _exactly(kind: type, wanted: str) -> Convert:
    def convert(item: object) -> object:
        if type(item) is kind:
            return item
        raise _wrong(item, wanted)

    return convert


def _scalar(kind: Any) -> Convert:
    def convert(item: object) -> object:
        if type(item) is kind:
            return item
        text = repr(item) if kind is Decimal and type(item) in (int, float) else _text(item)
        try:
            return from_text(kind, text.strip())
        except ValueError:
            raise Mismatch(f"{text[:100]!r} is not a `{kind.__name__}`") from None

    return convert


def _same(item: object) -> object:
    return item


_SCALARS: dict[Any, Convert] = {
    Any: _same,
    object: _same,
    str: _text,
    bytes: _bytes,
    float: _float,
    int: _exactly(int, "an integer"),
    bool: _exactly(bool, "true or false"),
    None: _exactly(types.NoneType, "nothing"),
    types.NoneType: _exactly(types.NoneType, "nothing"),
    **{kind: _scalar(kind) for kind in KINDS.values()},
}
_SEQUENCES: dict[Any, Convert] = {
    abc.Sequence: list,
    abc.MutableSequence: list,
    abc.Iterable: list,
    abc.Collection: list,
    abc.Set: set,
}


class Converters:
    """Makes, and keeps, a function for each type that reads plain data as that type."""

    def __init__(self, *, refuses_unknown_keys: bool) -> None:
        self._refuses_unknown_keys = refuses_unknown_keys
        self._known: dict[Any, Convert] = dict(_SCALARS)

    def __getitem__(self, shape: Any) -> Convert:
        if shape not in self._known:
            # For a type that holds itself.
            self._known[shape] = lambda item: self._known[shape](item)
            try:
                self._known[shape] = self._make(shape)
            except BaseException:
                del self._known[shape]
                raise
        return self._known[shape]

    def _make(self, shape: Any) -> Convert:
        origin, parts = typing.get_origin(shape) or shape, typing.get_args(shape)
        if origin in (typing.Union, types.UnionType):
            return self._union(shape, parts)
        if origin is typing.Literal:
            return _one_of({part: part for part in parts})
        if origin is typing.Annotated:
            return self[parts[0]]
        for alias_of in ("__supertype__", "__value__"):
            if hasattr(shape, alias_of):
                return self[getattr(shape, alias_of)]
        if isinstance(shape, typing.TypeVar):
            return _same
        if dataclasses.is_dataclass(origin) or typing.is_typeddict(origin):
            return self._fields(origin)
        if isinstance(origin, type):
            if hasattr(origin, "_fields"):
                return self._fields(origin)
            if issubclass(origin, enum.Enum):
                return _one_of({member.value: member for member in origin})
            if issubclass(origin, int):
                return lambda item: origin(self[int](item))
            if origin is tuple and parts and parts[-1] is not ...:
                return self._tuple(parts)
            # A `defaultdict` could not be given its factory back.
            if issubclass(origin, abc.Mapping) and not hasattr(origin, "default_factory"):
                concrete = origin if issubclass(origin, dict) else dict
                return self._mapping(concrete, *(*parts, Any, Any)[:2])
            if origin in _SEQUENCES or issubclass(origin, (abc.Sequence, abc.Set)):
                return self._sequence(_SEQUENCES.get(origin, origin), (*parts, Any)[0])
        raise Misconfigured(
            f"nothing can be read as `{name_of(shape)}`; use text, bytes, numbers, "
            "tuples, lists, sets, dicts, enums, dataclasses and unions of them"
        )

    def _union(self, shape: Any, parts: tuple[Any, ...]) -> Convert:
        choices = [self[part] for part in parts if part is not types.NoneType]

        def convert(item: object) -> object:
            if type(item) in parts:
                return item
            if len(choices) == 1:
                return choices[0](item)
            for choice in choices:
                try:
                    return choice(item)
                except Mismatch:
                    pass
            raise _wrong(item, f"`{name_of(shape)}`")

        return convert

    def _may_be_missing(self, shape: Any) -> bool:
        """Whether a field without a default is `None` when it is absent."""
        return False

    def _tuple(self, parts: tuple[Any, ...]) -> Convert:
        converts = [self[part] for part in parts]

        def convert(items: object) -> object:
            if len(items := _items(items)) != len(converts):
                raise Mismatch(f"found {len(items)} items, not {len(converts)}")
            return tuple(map(_at, range(len(items)), converts, items))

        return convert

    def _sequence(self, make: Convert, part: Any) -> Convert:
        each = self[part]
        return lambda items: make([_at(at, each, item) for at, item in enumerate(_items(items))])

    def _mapping(self, make: Convert, key_shape: Any, value_shape: Any) -> Convert:
        keys, values = self[key_shape], self[value_shape]

        def convert(table: object) -> object:
            if not isinstance(table, dict):
                raise _wrong(table, "a table")
            return make({_at(key, keys, key): _at(key, values, it) for key, it in table.items()})

        return convert

    def _fields(self, shape: Any) -> Convert:
        hints = typing.get_type_hints(shape)
        names, required, later = _field_names(shape, hints)
        converts = {name: self[hints.get(name, Any)] for name in names}

        def convert(table: object) -> object:
            if isinstance(table, (list, tuple)) and len(table) <= len(names):
                table = dict(zip(names, table, strict=False))
            if not isinstance(table, dict):
                raise _wrong(table, f"a `{shape.__name__}`")
            given = {}
            for name, item in table.items():
                if name in converts:
                    given[name] = _at(name, converts[name], item)
                elif self._refuses_unknown_keys:
                    close = difflib.get_close_matches(name, names, n=1)
                    advice = f"did you mean `{close[0]}`?" if close else "check its spelling"
                    raise Mismatch(f"the plugin has no such key; {advice}").below(name)
            for name in required:
                if name not in given:
                    if not self._may_be_missing(hints.get(name)):
                        raise Mismatch(f"missing field `{name}`")
                    given[name] = None
            set_later = {name: given.pop(name) for name in later if name in given}
            made = shape(**given)
            for name, item in set_later.items():
                object.__setattr__(made, name, item)
            return made

        return convert


def _field_names(shape: Any, hints: dict[str, Any]) -> tuple[list[str], list[str], list[str]]:
    """All of them, those without a default, and those that the constructor does not take."""
    if typing.is_typeddict(shape):
        return (list(hints), [name for name in hints if name in shape.__required_keys__], [])
    if not dataclasses.is_dataclass(shape):
        names = list(shape._fields)
        return names, [name for name in names if name not in shape._field_defaults], []
    fields, missing = dataclasses.fields(shape), dataclasses.MISSING
    required = [it for it in fields if it.default is missing and it.default_factory is missing]
    return (
        [field.name for field in fields],
        [field.name for field in required if field.init],
        [field.name for field in fields if not field.init],
    )


def _one_of(choices: dict[Any, Any]) -> Convert:
    def convert(item: object) -> object:
        try:
            return choices[tuple(item) if isinstance(item, list) else item]
        except (KeyError, TypeError):
            listed = ", ".join(f"`{choice}`" for choice in choices)
            raise Mismatch(f"found `{item!s:.100}`, not one of {listed}") from None

    return convert


def _items(items: object) -> abc.Sequence[object]:
    if isinstance(items, (list, tuple)):
        return items
    raise _wrong(items, "a list")


def _at(step: object, convert: Convert, item: object) -> object:
    try:
        return convert(item)
    except Mismatch as mismatch:
        raise mismatch.below(step) from None


converters = Converters(refuses_unknown_keys=False)
