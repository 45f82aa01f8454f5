"""What every call from Python passes through: its arguments are checked, and its caller's state is kept apart."""

import functools
import inspect
import numbers
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext, suppress
from types import UnionType
from typing import Any, ParamSpec, TypeVar, Union, get_args, get_origin, get_type_hints

from advyolo.core.errors import InputError

P = ParamSpec("P")
R = TypeVar("R")


def command(function: Callable[P, R]) -> Callable[P, R]:
    @functools.wraps(function)
    def checked(*arguments: P.args, **keywords: P.kwargs) -> R:
        given = inspect.signature(function).bind(*arguments, **keywords).arguments
        hints = get_type_hints(function)
        if "options" in hints:
            given = given | given.pop("options", {})
            hints = hints | get_type_hints(get_args(hints["options"])[0])
            given.pop("options", None)
        if strays := sorted(given.keys() - hints.keys()):
            raise TypeError(f"unexpected keyword argument {strays[0]!r}")
        for name, value in given.items():
            try:
                given[name] = _as(hints[name], value)
            except TypeError:
                raise InputError(f"{name}: cannot be {type(value).__name__} {repr(value)[:60]}") from None
        with warnings.catch_warnings(), _torch_state():
            warnings.filterwarnings("ignore", "Dataset has no geotransform|The given matrix is equal to Affine")
            return function(**given)  # type: ignore[call-arg]

    return checked


def as_list(value: Any) -> list[Any]:
    """None, one value or many, as a list."""
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def _as(hint: Any, value: Any) -> Any:
    """The value, with NumPy's numbers as Python's and a collection as a list; a TypeError if of another kind."""
    kind = get_origin(hint) or hint
    if kind in (Union, UnionType):
        for option in get_args(hint):
            with suppress(TypeError):
                return _as(option, value)
    elif kind is Sequence:
        if value is None or (isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)):
            return [_as(get_args(hint)[0], item) for item in (() if value is None else value)]
    elif kind in (int, float):
        if isinstance(value, numbers.Real if kind is float else numbers.Integral) and not isinstance(value, bool):
            return int(value) if isinstance(value, numbers.Integral) else float(value)
    elif kind is Any or isinstance(value, kind):
        return value
    raise TypeError


def _torch_state() -> Any:
    if "torch" not in sys.modules:  # `data` and `report` do without it
        return nullcontext()
    from advyolo.core.runtime import own_torch_state

    return own_torch_state()
