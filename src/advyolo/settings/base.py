"""The base class of every command's settings."""

import dataclasses
import inspect
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar, dataclass_transform, get_args

from advyolo.settings import to_argv
from advyolo.settings.option import Field

C = TypeVar("C")


@dataclass_transform(frozen_default=True)
def settings_class(cls: type[C]) -> type[C]:
    """Make a frozen dataclass. Under this name, and not under `dataclass`, type checkers understand `Many`."""
    return dataclass(frozen=True)(cls)


@settings_class
class Settings:
    """What a user asked of a command. The values are checked when it is made, also by `dataclasses.replace`."""

    command: ClassVar[str]
    purpose: ClassVar[str]  # one line for `--help`
    example: ClassVar[str]  # the words after the command's name

    def __post_init__(self) -> None:
        for field in self.fields():
            object.__setattr__(self, field.name, field.checked(getattr(self, field.name)))
        self.check()

    def check(self) -> None:
        """Raise an InputError if values are out of range, or contradict one another. Subclasses fill this in."""

    @classmethod
    def fields(cls) -> list[Field]:
        """List the fields: first those that the class declares itself, and then those of its shared groups."""
        found = []
        for field in dataclasses.fields(cls):
            hint, option = get_args(field.type)
            found.append(Field(field.name, hint, field.default, option))
        own = inspect.get_annotations(cls)
        order = {name: position for position, name in enumerate(own)}
        return sorted(found, key=lambda field: order.get(field.name, len(order)))

    def keywords(self, *groups: type["Settings"]) -> Any:
        """Return a dictionary of the values by name: all of them, or only those of some shared groups."""
        return {field.name: getattr(self, field.name) for group in groups or [type(self)] for field in group.fields()}

    def given(self) -> list[tuple[Field, Any]]:
        """List the fields whose values differ from their defaults, each with its value."""
        values = self.keywords()
        return [(field, values[field.name]) for field in self.fields() if values[field.name] != field.default]

    def to_argv(self) -> list[str]:
        """Write the words after `advyolo`, which `from_argv` reads back. An object is written as `PYTHON_OBJECT`."""
        return to_argv.words(self.command, self.given())

    def to_command(self) -> str:
        """Write a line for the user to run: a command for this platform's shell, or else a Python call."""
        return to_argv.shell_command(self.to_argv()) or to_argv.python_call(self.command, self.given())
