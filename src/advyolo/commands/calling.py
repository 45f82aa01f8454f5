"""What every call from Python passes through: its arguments are checked, and its caller's state is kept apart."""

import functools
import inspect
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ParamSpec, TypeVar, cast, get_type_hints

from advyolo.settings.base import Settings
from advyolo.settings.conforming import accepted_type, conform

P = ParamSpec("P")
R = TypeVar("R")
S = TypeVar("S", bound=Settings)


def command(make_settings: Callable[P, S]) -> Callable[[Callable[[S], R]], Callable[P, R]]:
    """Turn a function of one settings object into a public function whose arguments are that class's fields.

    `help()`, `inspect.signature` and type checkers all see the fields.
    """
    kind = cast(type[Settings], make_settings)

    def decorate(run: Callable[[S], R]) -> Callable[P, R]:
        """Wrap `run`, and give the wrapper the signature and the help of the settings."""
        signature = _signature(kind, returns=inspect.signature(run).return_annotation)

        @functools.wraps(run)
        def public(*arguments: P.args, **keywords: P.kwargs) -> R:
            signature.bind(*arguments, **keywords)  # its TypeError names no class that the caller never saw
            settings = make_settings(*arguments, **keywords)
            with _own_state():
                return run(settings)

        described = "\n".join(f"    {field.name}: {field.help}" for field in kind.fields())
        public.__doc__ = f"{inspect.getdoc(run)}\n\nArguments:\n{described}"
        public.__signature__ = signature  # type: ignore[attr-defined]
        public.__annotations__ = {name: parameter.annotation for name, parameter in signature.parameters.items()}
        public.__annotations__["return"] = signature.return_annotation
        return public

    return decorate


def checked(function: Callable[P, R]) -> Callable[P, R]:
    """Check the arguments of a public function that is no command, and so has no settings class."""

    @functools.wraps(function)
    def public(*arguments: P.args, **keywords: P.kwargs) -> R:
        """Conform each argument to its annotation, and call the function."""
        bound = inspect.signature(function).bind(*arguments, **keywords)
        hints = get_type_hints(function)
        for name, value in bound.arguments.items():
            bound.arguments[name] = conform(name, hints[name], value)
        with _own_state():
            return function(*bound.args, **bound.kwargs)

    return public


def as_list(value: Any) -> list[Any]:
    """Return None, one value or several as a list."""
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


def _signature(kind: type[Settings], returns: Any) -> inspect.Signature:
    """Make the signature of a function that takes the fields of a settings class."""
    parameters = inspect.signature(kind).parameters
    annotated = [parameters[field.name].replace(annotation=accepted_type(field.hint)) for field in kind.fields()]
    positional_first = sorted(annotated, key=lambda parameter: parameter.kind)
    return inspect.Signature(positional_first, return_annotation=returns)


@contextmanager
def _own_state() -> Iterator[None]:
    """Run with our own warning filters and PyTorch state, and give the caller's back afterwards."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Dataset has no geotransform|The given matrix is equal to Affine")
        if "torch" not in sys.modules:  # `data` and `report` do without it
            yield
            return
        from advyolo.core.runtime import own_torch_state

        with own_torch_state():
            yield
