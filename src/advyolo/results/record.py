"""Results are dictionaries, as `--json` prints them, whose keys are typed attributes too."""

import copy
import html
import inspect
import io
from collections.abc import Iterator, Mapping, Sequence
from operator import itemgetter
from pathlib import Path
from types import UnionType
from typing import IO, Any, ClassVar, Self, dataclass_transform, get_args, get_origin, get_type_hints

from rich.console import Console

from advyolo.core.tables import Table

Lines = Iterator[str | Table]


@dataclass_transform(kw_only_default=True)
class Record(dict[str, Any]):
    """A dictionary whose keys, declared as in a dataclass, are also read-only attributes.

    A field with a default is one that an older release did not write.
    """

    _defaults: ClassVar[dict[str, Any]] = {}

    def __init_subclass__(cls) -> None:
        cls._defaults = dict(cls._defaults)
        for name in inspect.get_annotations(cls):
            if name in vars(cls):
                cls._defaults[name] = vars(cls)[name]
            setattr(cls, name, property(itemgetter(name)))

    def __init__(self, /, **fields: Any) -> None:
        absent = {name: _fresh(value) for name, value in self._defaults.items() if name not in fields}
        super().__init__(fields | absent)

    @classmethod
    def parse(cls, content: dict[str, Any]) -> Self:
        """Make a record from JSON, with the records that it holds."""
        hints = get_type_hints(cls)
        return cls(**{name: _parsed(hints.get(name), value) for name, value in content.items()})


def _fresh(default: Any) -> Any:
    """Copy a default, so that no two records share it. A tuple becomes a list, as in JSON."""
    return list(default) if isinstance(default, tuple) else copy.copy(default)


def _parsed(hint: Any, value: Any) -> Any:
    """Turn the dictionaries in a JSON value into the records that its annotation names."""
    kind = get_origin(hint) or hint
    inner = get_args(hint)
    if value is None:
        return None
    if kind is UnionType:  # such as `SomeRecord | None`
        return _parsed(inner[0], value)
    if kind in (list, Sequence):
        return [_parsed(inner[0], item) for item in value]
    if kind in (dict, Mapping):
        return {key: _parsed(inner[1], item) for key, item in value.items()}
    return kind.parse(value) if inspect.isclass(kind) and issubclass(kind, Record) else value


class Shown(Record):
    """A command's result, which shows as text and tables in a terminal and in a notebook."""

    _folder = Path()

    def lines(self) -> Lines:
        """Yield the sentences and the tables to show. Each kind of result fills this in."""
        raise NotImplementedError

    def at(self, folder: Path) -> Self:
        """Note the folder that the result was written to, which is shown but not stored, and return the result."""
        self._folder = folder
        return self

    def text(self, screen: IO[str] | None = None) -> str:
        """Lay the result out as plain text.

        It is as wide as `screen` if that is a terminal. A pipe or a log has no width to squeeze tables into.
        """
        width = None if screen and screen.isatty() else 10_000
        console = Console(
            file=io.StringIO(), width=width, markup=False, highlight=False, emoji=False, force_jupyter=False
        )
        with console.capture() as captured:
            for part in self.lines():
                if isinstance(part, str):
                    console.print(part)
                elif part.rows:
                    console.print(f"\n{part.title}")
                    console.print(part.rich())
                    if part.note:
                        console.print(part.note)
        return captured.get().strip()

    def __repr__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        """Lay the result out for a notebook."""
        return "".join(f"<p>{html.escape(part)}</p>" if isinstance(part, str) else part.html() for part in self.lines())
