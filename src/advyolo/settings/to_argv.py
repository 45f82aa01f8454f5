"""Writing settings as the words of a command, as a line for a shell, or as a Python call."""

import os
import re
import shlex
from collections.abc import Sequence
from typing import Any

from advyolo.settings.option import Field

# The word that stands for an object, such as a loaded model, which no command line can name.
PYTHON_OBJECT = "<python-object>"
_OBJECT_WORDS = (PYTHON_OBJECT, "IN-PYTHON")  # run folders of 0.2.0 hold the second

Given = Sequence[tuple[Field, Any]]


def words(command: str, given: Given) -> list[str]:
    """Write a command's name, its positional arguments and its options, with `--out` last."""
    positionals = [spelled(value) for field, value in given if field.option.positional]
    options = []
    for field, value in sorted(given, key=lambda pair: pair[0].name == "out"):
        if not field.option.positional:
            options += _option_words(field, value)
    if any(word.startswith("-") for word in positionals):
        return [command, *options, "--", *positionals]
    return [command, *positionals, *options]


def spelled(value: Any) -> str:
    """Write one value as one word. A number keeps all its digits."""
    if isinstance(value, str | os.PathLike):
        return os.fspath(value)
    if isinstance(value, int | float):
        return repr(value).removesuffix(".0")
    return PYTHON_OBJECT


def _option_words(field: Field, value: Any) -> list[str]:
    """Write one option, once for each of its values."""
    if field.is_switch:
        return [field.flag if value else field.flag.replace("--", "--no-")]
    texts = [spelled(item) for item in _as_tuple(value)]
    if field.option.commas and texts:
        texts = [",".join(texts)]
    found = []
    for text in texts:
        if text.startswith("-"):  # as a word of its own, it would be read as an option
            found.append(f"{field.flag}={text}")
        else:
            found += [field.flag, text]
    return found


def shell_command(argv: Sequence[str], windows: bool = os.name == "nt") -> str | None:
    """Quote `advyolo` and its words for this platform's shell.

    Return None if a word stands for a Python object, or on Windows if it has a character that `cmd` or PowerShell
    would act on even within quotes.
    """
    if any(word in _OBJECT_WORDS for word in argv):
        return None
    if not windows:
        return shlex.join(["advyolo", *argv])
    if any(re.search(r'[%!$`"“”„\r\n]', word) for word in argv):
        return None
    return " ".join(["advyolo", *map(_quoted_for_windows, argv)])


def _quoted_for_windows(word: str) -> str:
    """Quote a word in the one way that both `cmd` and PowerShell read. `list2cmdline` would leave `&` bare."""
    if re.fullmatch(r"[\w./\\:=+-]+", word):
        return word
    final_backslashes = word[len(word.rstrip("\\")) :]  # doubled, or the last would escape the closing quote
    return f'"{word}{final_backslashes}"'


def python_call(command: str, given: Given) -> str:
    """Write a call such as `advyolo.audit(data='nwpu', target=target, out='run', full=True)`.

    An argument that holds an object is written as a variable with the keyword's name.
    """
    arguments = [f"{field.name}={_python_value(field, value)}" for field, value in given]
    return f"advyolo.{command}({', '.join(arguments)})"


def _python_value(field: Field, value: Any) -> str:
    """Write one argument of a Python call."""
    items = _as_tuple(value)
    if any(spelled(item) in _OBJECT_WORDS for item in items):
        return field.name
    literals = [spelled(item) if isinstance(item, float) else _literal(item) for item in items]
    is_list = isinstance(value, tuple) and not (field.repeats and len(value) == 1)
    return f"[{', '.join(literals)}]" if is_list else literals[0]


def _literal(value: Any) -> str:
    """Write a value as Python source. A path is written as text."""
    return repr(os.fspath(value) if isinstance(value, os.PathLike) else value)


def _as_tuple(value: Any) -> tuple[Any, ...]:
    """Return the values of a field, whether it holds one or several."""
    return value if isinstance(value, tuple) else (value,)
