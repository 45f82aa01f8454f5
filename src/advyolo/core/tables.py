"""One table type, written as CSV, LaTeX, Markdown or HTML, or for a terminal. Users' names stay text in each."""

import csv
import html
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

import rich.box
import rich.table

UNDEFINED = "n/a"
_LATEX = {c: f"\\{c}" for c in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "\n": " ",
    "\r": " ",
    "ε": r"$\varepsilon$",
    "μ": r"$\mu$",
    "†": r"\dag{}",
}


@dataclass(frozen=True)
class Number:
    """A measured value, or None where it is undefined. `marked` flags a white-box cell."""

    value: float | None
    style: str = ".3f"
    interval: Sequence[float] | None = None
    marked: bool = False

    def __str__(self) -> str:
        return (UNDEFINED if self.value is None else format(self.value, f"z{self.style}")) + "*" * self.marked

    @property
    def spread(self) -> str:
        return " to ".join(format(bound, f"z{self.style}") for bound in self.interval or ())


def percent(value: float | None, interval: Sequence[float] | None = None, marked: bool = False) -> Number:
    return Number(value, ".1%", interval, marked)


Entry = str | int | float | Number | None


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Entry]]
    note: str = ""

    def csv(self) -> str:
        """With raw values: rates are fractions."""
        return csv_text(self.header, self.rows)

    def latex(self) -> str:
        """A `tabular` that needs the booktabs package."""
        columns = "".join("l" if isinstance(cell, str) else "r" for cell in (self.rows or [self.header])[0])
        head, *body = (" & ".join(map(_latex_cell, row)) + r" \\" for row in (self.header, *self.rows))
        lines = [
            rf"\begin{{tabular}}{{{columns}}}",
            r"\toprule",
            head,
            r"\midrule",
            *body,
            r"\bottomrule",
            r"\end{tabular}",
        ]
        return "\n".join([*lines, f"% {_latex_cell(self.note)}", ""])

    def html(self) -> str:
        def tagged(tag: str, cell: Entry, like: Entry) -> str:
            kind = "text" if isinstance(like, str) else "marked" if getattr(cell, "marked", False) else "number"
            spread = f" <small>{cell.spread}</small>" if isinstance(cell, Number) and cell.interval else ""
            return f'<{tag} class="{kind}">{html.escape(str(cell))}{spread}</{tag}>'

        if not self.rows:
            return ""
        head = "".join(tagged("th", *pair) for pair in zip(self.header, self.rows[0], strict=True))
        body = "\n".join(f"<tr>{''.join(tagged('td', cell, cell) for cell in row)}</tr>" for row in self.rows)
        return (
            f'<h3>{html.escape(self.title)}</h3><div class="scroll" tabindex="0"><table><thead><tr>{head}</tr></thead>'
            f'<tbody>{body}</tbody></table></div><p class="note">{html.escape(self.note)}</p>'
        )

    def rich(self) -> rich.table.Table:
        shown = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for name, cell in zip(self.header, self.rows[0], strict=True):
            shown.add_column(name, justify="left" if isinstance(cell, str) else "right", overflow="fold")
        for row in self.rows:
            shown.add_row(*map(str, row))
        return shown

    def markdown(self) -> str:
        head, *body = (
            "| " + " | ".join(markdown_text(str(c)) for c in row) + " |" for row in (self.header, *self.rows)
        )
        return "\n".join([head, "|" + " --- |" * len(self.header), *body, "", markdown_text(self.note)]).strip() + "\n"


def csv_text(header: Sequence[str], rows: Iterable[Sequence[Entry]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows([_csv_cell(cell) for cell in row] for row in chain([header], rows))
    return text.getvalue()


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|~&#$@!])", r"\\\1", " ".join(text.split()))


def _csv_cell(cell: Entry) -> object:
    if isinstance(cell, Number):
        return cell.value
    # A spreadsheet would run these as formulas.
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def _latex_cell(cell: Entry) -> str:
    return "".join(_LATEX.get(character, character) for character in str(cell))
