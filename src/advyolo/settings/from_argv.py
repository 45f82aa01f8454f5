"""Reading settings from the words of a command."""

import argparse
from collections.abc import Sequence
from dataclasses import MISSING
from typing import Any, NoReturn, TypeVar

from advyolo.core.errors import InputError, require
from advyolo.settings.base import Settings
from advyolo.settings.option import Field, Section

S = TypeVar("S", bound=Settings)


def from_argv(kind: type[S], argv: Sequence[str]) -> S:
    """Read settings back from the words that `to_argv` wrote, which begin with the command's name.

    An object that was given from Python comes back as the word that stands for it. Bad words raise an InputError.
    """
    require(argv and argv[0] == kind.command, f"expected the words of `advyolo {kind.command}`")
    parser = _RaisingParser(add_help=False, allow_abbrev=False)
    add_options(parser, kind)
    return kind(**vars(parser.parse_args(argv[1:])))


def add_options(parser: argparse.ArgumentParser, kind: type[Settings]) -> dict[Section, Any]:
    """Give a parser an argument for each field of a settings class, and return its argument groups."""
    groups = {section: parser.add_argument_group(section.value) for section in Section}
    for field in kind.fields():
        name = field.name if field.option.positional else field.flag
        groups[field.option.section].add_argument(name, **_argument(field))
    return groups


def _argument(field: Field) -> dict[str, Any]:
    """Describe a field in the keywords of argparse's `add_argument`."""
    # An option that is left out is not passed on, so that the field's default applies.
    default = None if field.default is MISSING else argparse.SUPPRESS
    argument: dict[str, Any] = {"help": field.help.replace("%", "%%"), "default": default}
    if field.is_switch:
        return argument | {"action": "store_true" if field.default is False else argparse.BooleanOptionalAction}
    argument["metavar"] = field.option.metavar
    if field.option.positional:
        return argument | {"nargs": None if field.option.required else "?"}
    argument |= {"type": field.parse, "required": field.option.required}
    if not field.repeats:
        return argument | {"action": _Once}
    argument["help"] = f"{argument['help']}; may repeat"
    return argument | {"action": "extend" if field.option.commas else "append"}


class _Once(argparse.Action):
    """Stores an option's value, and refuses a second one, which would silently replace the first."""

    def __call__(self, parser: argparse.ArgumentParser, namespace: Any, values: Any, flag: str | None = None) -> None:
        if getattr(namespace, self.dest, None) is not None:
            parser.error(f"{flag} may be given only once here")
        setattr(namespace, self.dest, values)


class _RaisingParser(argparse.ArgumentParser):
    """A parser that raises an InputError, where argparse would end the process."""

    def error(self, message: str) -> NoReturn:
        raise InputError(message)
