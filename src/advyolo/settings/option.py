"""What a field of a settings class says about itself, for the command line."""

from collections.abc import Callable
from dataclasses import MISSING, dataclass
from enum import Enum
from typing import Any, get_args, get_origin

from advyolo.core.errors import unknown
from advyolo.settings.conforming import Many, alternatives, conform


class Section(Enum):
    """The headings of `--help`, in their order."""

    EVERYDAY = "everyday options"
    GATE = "thresholds (exit 1 if one is missed)"
    ATTACKS = "attacks"
    WEATHER = "weather and sensors"
    EFFORT = "time and effort"
    OUTPUT = "scoring and output"
    FRAMING = "image size"
    DATA = "reading the data"
    COMPUTE = "hardware"


@dataclass(frozen=True)
class Option:
    """Describes a field, as in `steps: Annotated[int | None, Option("iterations", "N")] = None`.

    The annotation decides the rest: a `bool` is a switch, a `Many[...]` may repeat, and numbers are parsed as such.
    """

    help: str
    metavar: str | None = None
    section: Section = Section.EVERYDAY
    choices: tuple[str, ...] = ()
    required: bool = False  # on the command line
    positional: bool = False  # on the command line, where it then has no flag
    repeats: bool = False  # though its annotation is no `Many`
    commas: bool = False  # one word holds several values, as in 2,4,8
    parse: Callable[[str], Any] | None = None  # reads one word of the command line
    standardise: Callable[[Any], Any] | None = None  # gives one form to a value that Python may give in several


@dataclass(frozen=True)
class Field:
    """One field of a settings class. `default` is `dataclasses.MISSING` if it has none."""

    name: str
    hint: Any
    default: Any
    option: Option

    @property
    def flag(self) -> str:
        """The option's name on the command line, such as `--class-map`."""
        return "--" + self.name.replace("_", "-")

    @property
    def is_switch(self) -> bool:
        """Whether the option takes no value."""
        return bool in alternatives(self.hint)

    @property
    def repeats(self) -> bool:
        """Whether the option may be given more than once."""
        return self.option.repeats or get_origin(self.hint) is Many

    @property
    def parse(self) -> Callable[[str], Any]:
        """The function that reads one word of the command line."""
        if self.option.parse:
            return self.option.parse
        item = get_args(self.hint)[0] if get_origin(self.hint) is Many else self.hint
        return next((kind for kind in (str, float, int) if kind in alternatives(item)), str)

    @property
    def help(self) -> str:
        """The option's help, with its default where that is a plain value."""
        if self.default is True:
            return f"{self.option.help} (default: yes)"
        if self.default is False or self.default in (MISSING, None, ()):
            return self.option.help
        values = self.default if isinstance(self.default, tuple) else (self.default,)
        return f"{self.option.help} (default: {','.join(map(str, values))})"

    def checked(self, value: Any) -> Any:
        """Return a value for this field in its standard form, or raise an InputError."""
        value = conform(self.name, self.hint, value)
        if self.option.choices and value not in (None, *self.option.choices):
            raise unknown(self.flag, value, self.option.choices)
        return self.option.standardise(value) if self.option.standardise else value
