"""The one error that means bad input, and helpers that word it."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class InputError(ValueError):
    """Something that the user gave is wrong. The message names the file, the line and the cause."""


def unknown(kind: str, name: object, valid: Iterable[str]) -> InputError:
    """Make the error for a name that is not among the valid ones. It suggests the nearest that is."""
    choices = list(valid)
    nearest = difflib.get_close_matches(str(name), choices, n=1, cutoff=0.0)
    hint = f"; did you mean {nearest[0]!r}?" if nearest else "."
    return InputError(f"unknown {kind} {name!r}{hint} Valid: {', '.join(choices)}")


def require(condition: object, message: str) -> None:
    """Raise an InputError with this message unless the condition holds."""
    if not condition:
        raise InputError(message)


def first_line(error: BaseException) -> str:
    """Shorten a library's error to one line that ours can quote. Without a message, that is its type's name."""
    lines = str(error).strip().splitlines()
    return lines[0][:300] if lines else type(error).__name__


def import_extra(module: str, extra: str, needed_for: object) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"{needed_for}: needs {module}, which is not installed; run pip install '.[{extra}]' in the advyolo clone"
        ) from error
