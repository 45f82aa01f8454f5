"""Checking a value from Python against its annotation, and putting it in one standard form."""

import numbers
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Any, TypeVar, Union, get_args, get_origin

from advyolo.core.errors import InputError
from advyolo.core.paths import PathLike, expand_home

T = TypeVar("T")


class Many(tuple[T, ...]):
    """The annotation of a field that takes one value or several, and holds them as a tuple.

    Such a field's default is one too: `Many()` for no values.
    """

    if TYPE_CHECKING:  # tell type checkers what is read from such a field, and what may be given for it

        def __get__(self, settings: object, owner: type) -> tuple[T, ...]: ...

        def __set__(self, settings: object, value: T | Sequence[T] | None) -> None: ...


class _StandIn(type):
    """The type of a class that answers `isinstance` for the real class of the same module and name."""

    def __instancecheck__(cls, value: object) -> bool:
        module = sys.modules.get(cls.__module__)  # no instance can exist before its module is imported
        return module is not None and isinstance(value, getattr(module, cls.__name__))


def stand_in(module: str, name: str) -> Any:
    """Make a class to annotate with, in place of one that is slow to import."""
    return _StandIn(name, (), {"__module__": module})


def conform(name: str, hint: Any, value: Any) -> Any:
    """Return the argument `name` in its standard form, or raise an InputError if it does not fit `hint`.

    NumPy's numbers become Python's, collections become tuples, and `~` in a path becomes the home folder.
    """
    try:
        return _conform(hint, value)
    except TypeError:
        raise InputError(f"{name}: cannot be {type(value).__name__} {repr(value)[:60]}") from None


def accepted_type(hint: Any) -> Any:
    """Spell out what a caller may give for an annotation: `Many[int]` accepts `int | Sequence[int]`."""
    if get_origin(hint) is not Many:
        return hint
    (item,) = get_args(hint)
    return item | Sequence[item]  # type: ignore[valid-type]


def alternatives(hint: Any) -> tuple[Any, ...]:
    """List the members of a union. Any other annotation is its own only member."""
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


def _conform(hint: Any, value: Any) -> Any:
    """Conform a value to the first of the annotation's alternatives that it fits, or raise a TypeError."""
    choices = alternatives(hint)
    if value is None and NoneType in choices:
        return None
    takes_paths = set(get_args(PathLike)) <= set(choices)
    if takes_paths and isinstance(value, str | os.PathLike):
        return expand_home(value)
    for choice in choices:
        with suppress(TypeError):
            return _conform_to_one(choice, value)
    raise TypeError


def _conform_to_one(hint: Any, value: Any) -> Any:
    """Conform a value to an annotation that is no union, or raise a TypeError."""
    kind = get_origin(hint) or hint
    if kind is Many:
        with suppress(TypeError):
            return (_conform(get_args(hint)[0], value),)
    if kind in (Many, Sequence):
        return tuple(_conform(get_args(hint)[0], item) for item in _items(value))
    if kind in (int, float):
        return _number(value, whole=kind is int)
    if kind is Any or isinstance(value, kind):
        return value
    raise TypeError


def _items(collection: Any) -> Iterable[Any]:
    """Return the items of a collection. None is an empty one, and text or a mapping is a TypeError."""
    if collection is None:
        return ()
    if isinstance(collection, str | bytes | Mapping) or not isinstance(collection, Iterable):
        raise TypeError
    return collection


def _number(value: Any, whole: bool) -> int | float:
    """Return any library's number as Python's own. True and False are a TypeError."""
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        return int(value)
    if isinstance(value, numbers.Real) and not isinstance(value, bool) and not whole:
        return float(value)
    raise TypeError
