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
    """A measured value, or None where it is undefined. `style` is its format, and `marked` flags a white-box cell."""

    value: float | None
    style: str = ".3f"
    interval: Sequence[float] | None = None
    marked: bool = False

    def __str__(self) -> str:
        text = UNDEFINED if self.value is None else format(self.value, f"z{self.style}")
        return f"{text}*" if self.marked else text

    @property
    def spread(self) -> str:
        """The interval in words, such as `0.41 to 0.52`; empty if there is none."""
        return " to ".join(format(bound, f"z{self.style}") for bound in self.interval or ())


def percent(value: float | None, interval: Sequence[float] | None = None, marked: bool = False) -> Number:
    """Make a number that shows a fraction as a percentage."""
    return Number(value, ".1%", interval, marked)


Entry = str | int | float | Number | None


@dataclass(frozen=True)
class Table:
    """Rows under a header, with a title above and a note below. Text is set left, and numbers right."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Entry]]
    note: str = ""

    @property
    def _text_columns(self) -> list[bool]:
        """For each column, whether it holds text, judged by the first row."""
        first = self.rows[0] if self.rows else self.header
        return [isinstance(cell, str) for cell in first]

    def csv(self) -> str:
        """Write the table as CSV, with raw values: rates are fractions."""
        return csv_text(self.header, self.rows)

    def latex(self) -> str:
        """Write the table as a `tabular`, which needs the booktabs package."""
        columns = "".join("l" if is_text else "r" for is_text in self._text_columns)
        lines = [
            rf"\begin{{tabular}}{{{columns}}}",
            r"\toprule",
            _latex_row(self.header),
            r"\midrule",
            *map(_latex_row, self.rows),
            r"\bottomrule",
            r"\end{tabular}",
            f"% {_latex_cell(self.note)}",
        ]
        return "\n".join(lines) + "\n"

    def html(self) -> str:
        """Write the table as HTML, or as nothing if it has no rows.

        Each cell carries its column's name, so that a narrow screen can stack a row instead of cutting it off.
        """
        if not self.rows:
            return ""
        kinds = ["text" if is_text else "number" for is_text in self._text_columns]
        columns = list(zip(self.header, kinds, strict=True))
        head = "".join(f'<th class="{kind}">{html.escape(name)}</th>' for name, kind in columns)
        body = []
        for row in self.rows:
            cells = [_html_cell(cell, *column) for cell, column in zip(row, columns, strict=True)]
            body.append(f"<tr>{''.join(cells)}</tr>\n")
        title = f"<h4>{html.escape(self.title)}</h4>" if self.title else ""
        note = f'<p class="note">{html.escape(self.note)}</p>' if self.note else ""
        table = f"<table><thead><tr>{head}</tr></thead><tbody>{''.join(body)}</tbody></table>"
        return f'<div class="table">{title}{table}{note}</div>'

    def rich(self) -> rich.table.Table:
        """Lay the table out for a terminal."""
        shown = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for name, is_text in zip(self.header, self._text_columns, strict=True):
            shown.add_column(name, justify="left" if is_text else "right", overflow="fold")
        for row in self.rows:
            shown.add_row(*map(str, row))
        return shown

    def markdown(self) -> str:
        """Write the table and its note as Markdown."""
        rule = "|" + " --- |" * len(self.header)
        lines = [_markdown_row(self.header), rule, *map(_markdown_row, self.rows), "", markdown_text(self.note)]
        return "\n".join(lines).strip() + "\n"


def csv_text(header: Sequence[str], rows: Iterable[Sequence[Entry]]) -> str:
    """Write rows as CSV, in which no text can run as a spreadsheet's formula."""
    text = io.StringIO()
    writer = csv.writer(text)
    for row in chain([header], rows):
        writer.writerow(map(_csv_cell, row))
    return text.getvalue()


def markdown_text(text: str) -> str:
    """Put text on one line, and escape whatever Markdown or a code host would read as markup."""
    return re.sub(r"([\\`*_\[\]<>|~&#$@!])", r"\\\1", " ".join(text.split()))


def _markdown_row(row: Sequence[Entry]) -> str:
    return "| " + " | ".join(markdown_text(str(cell)) for cell in row) + " |"


def _csv_cell(cell: Entry) -> object:
    if isinstance(cell, Number):
        return cell.value
    if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{cell}"  # a spreadsheet would run it as a formula
    return cell


def _html_cell(cell: Entry, column: str, kind: str) -> str:
    """Write a cell, with its interval in brackets so that neither end can be taken for the value."""
    content = html.escape(str(cell))
    if isinstance(cell, Number) and cell.interval:
        content += f" <small>({cell.spread})</small>"
    if isinstance(cell, Number) and cell.marked:
        kind = "marked"
    return f'<td class="{kind}" data-column="{html.escape(column)}">{content}</td>'


def _latex_row(row: Sequence[Entry]) -> str:
    return " & ".join(map(_latex_cell, row)) + r" \\"


def _latex_cell(cell: Entry) -> str:
    return "".join(_LATEX.get(character, character) for character in str(cell))
