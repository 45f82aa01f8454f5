"""Rows of text, YAML, XML and JSON, within the stated limits, with errors that name the file and the line."""

import json
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar
from xml.etree.ElementTree import Element, ParseError

import yaml
from defusedxml.ElementTree import iterparse

from advyolo.core import limits
from advyolo.core.errors import InputError, first_line, require

T = TypeVar("T")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]$|N/A$)")  # but not a spreadsheet's #DIV/0! or #N/A
_REMARK = re.compile(r"#(\s|#|$)")  # in a list, where #1 may be a name
_DATE_OR_TIME = re.compile(r"\d{1,4}([-/.])\d\d?\1\d{1,4}|\d\d?(:\d\d)+")
_LOOSE_NUMBER = re.compile(r"(?<![\w.])\d*\.?\d++(?!\w)")
_NARROW = str.maketrans("（），；｜．－−", "(),;|.--")  # as East Asian keyboards and word processors type them
_SPACED_COMMA = re.compile(r"\s+,\s*|,\s+")
_AS_SPACES = str.maketrans(';|"', "   ")
_WITHOUT_BRACKETS = str.maketrans("(),", "   ")
_LONGEST_TITLE = 3  # numbers; a line with more is a label gone wrong


def read_text(path: Path, most_bytes: int = limits.LABEL_BYTES) -> str:
    limits.check(path, path.stat().st_size, most_bytes, "bytes")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: is not UTF-8 text (byte {error.start}); save it as UTF-8") from error
    require("\0" not in text, f"{path}: is not UTF-8 text (it holds zero bytes); save it as UTF-8")
    return text


def read_head(path: Path) -> str:
    """The start of a file in lower case, to tell what kind it is."""
    with path.open("rb") as file:
        return file.read(1 << 16).replace(b"\0", b"").decode(errors="replace").lower()


def read_lines(path: Path) -> list[str]:
    """The lines of a plain list, without blank ones and comments."""
    return [line for line in map(str.strip, read_text(path).splitlines()) if line and not _REMARK.match(line)]


def number(text: object) -> float:
    """A finite number, written with a decimal point or comma."""
    try:
        value = float(str(text).replace(",", ".").replace("_", "!"))  # Python alone reads 1_0 as a number
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError(f"{str(text)[:40]!r} is not a number")
    return value


def whole(text: object) -> int:
    value = number(text)
    if not value.is_integer():
        raise ValueError(f"{text!r} is not a whole number")
    return int(value)


def identifier(value: object) -> str:
    """1, 1.0 and "1" are one id."""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value).strip()


def split_row(line: str) -> list[str]:
    """Fields between spaces, tabs, semicolons, bars or commas. Among other separators, a lone comma is decimal."""
    if not line.isascii():
        line = line.translate(_NARROW)
    if "(" in line:
        line = line.translate(_WITHOUT_BRACKETS)
    line = line.translate(_AS_SPACES).rstrip(", \t")
    if "," not in line:
        return line.split()
    fields = _SPACED_COMMA.sub(",", line).split()
    if len(fields) == 1 or any(field.count(",") > 1 for field in fields):
        return line.replace(",", " ").split()
    return fields


def read_rows(path: Path, parse: Callable[[list[str]], T], notes: list[str], headers: tuple[str, ...] = ()) -> list[T]:
    """Parse each row of a label file. Comments, blank rows, `headers` and a title above the rows are passed over."""
    rows: list[T] = []
    titles = []
    for count, line in enumerate(read_text(path).splitlines(), 1):
        fields = split_row(line.strip("\x1a\ufeff"))
        if not fields or fields[0].lower().startswith(headers):
            continue
        if _COMMENT.match(fields[0]):
            if holds_a_box(line):
                notes.append(f"{path}, line {count}: is a comment, though it looks like a label")
            continue
        if not rows and _is_title(fields):
            titles.append(count)
            continue
        try:
            rows.append(parse(fields))
        except ValueError as error:
            raise InputError(f"{path}, line {count}: {error}") from error
        limits.check(path, len(rows), limits.BOXES_PER_IMAGE, "boxes")
    if titles:
        require(rows, f"{path}, line {titles[0]}: is not a label, and no label follows it")
        notes.append(f"{path}, line {titles[0]}: read as a title")
    return rows


def _is_title(fields: list[str]) -> bool:
    line = " ".join(fields)
    return not _NUMBER.fullmatch(fields[0].replace(",", ".")) and any(map(str.isalpha, line)) and not holds_a_box(line)


def holds_a_box(line: str) -> bool:
    """Whether it has numbers enough for one, whatever stands between them."""
    return len(_LOOSE_NUMBER.findall(_DATE_OR_TIME.sub("", line[:1000]))) > _LONGEST_TITLE


def read_yaml(path: Path) -> dict[str, Any]:
    """A mapping whose scalars all stay text, so that a class named `no` or `007` keeps its name."""
    text = read_text(path, limits.YAML_BYTES).replace("\xa0", " ")  # as text copied from a web page has
    try:
        _measure_yaml(path, yaml.parse(text, yaml.BaseLoader))
        content = yaml.load(text, _UniqueKeys)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}, line {mark.line + 1}" if mark else path
        raise InputError(f"{place}: not valid YAML ({getattr(error, 'problem', None) or first_line(error)})") from error
    require(isinstance(content, dict), f"{path}: should hold lines of the form 'key: value'")
    return content


def lower_keys(mapping: dict[str, Any]) -> dict[str, Any]:
    return {key.strip().lower(): value for key, value in mapping.items()}


class _UniqueKeys(yaml.BaseLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value!r} stands twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        mapping = super().construct_mapping(node, deep)
        merged = mapping.pop("<<", {})
        return {**merged, **mapping} if isinstance(merged, dict) else mapping


def _measure_yaml(path: Path, events: Iterator[Any]) -> None:
    """Count nodes as if every alias were written out, before anything is built."""
    total = 0
    sizes = {}
    opened: list[tuple[str | None, int]] = []
    for event in events:
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
            limits.check(path, len(opened), limits.NESTING, "levels of nesting")
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = total - before
        total += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        limits.check(path, total, limits.YAML_NODES, "values")


def read_xml(path: Path) -> Element:
    """The root, with tags in lower case and without namespaces. Entities are refused."""
    limits.check(path, path.stat().st_size, limits.LABEL_BYTES, "bytes")
    depth = 0
    try:
        with path.open("rb") as file:
            for event, element in iterparse(file, ("start", "end")):
                depth += 1 if event == "start" else -1
                if depth > limits.NESTING:
                    break
                element.tag = element.tag.rpartition("}")[2].lower()
    except (ParseError, ValueError, LookupError) as error:
        raise InputError(f"{path}: not XML that can be read ({first_line(error)})") from error
    limits.check(path, depth, limits.NESTING, "levels of nesting")
    return element


def child_text(element: Element, tag: str) -> str:
    text = (element.findtext(tag) or "").strip()
    if not text:
        raise ValueError(f"<{element.tag}> has no <{tag}>")
    return text


def flag(text: object) -> bool:
    """Whether a difficult or crowd flag is set."""
    word = str(text or "").strip().lower()
    return word in ("true", "yes") or (word not in ("", "false", "no", "unspecified") and number(word) != 0)


@contextmanager
def located(where: object) -> Iterator[None]:
    """Turn the errors of JSON or YAML in the wrong shape into one that says where."""
    try:
        yield
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"{where}: {error} is missing") from error
    except (TypeError, ValueError, AttributeError, IndexError) as error:
        raise InputError(f"{where}: {error}") from error


def read_json(path: Path) -> Any:
    text = read_text(path, limits.JSON_BYTES)
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: not valid JSON ({error.msg})") from error
    except ValueError as error:  # a number of thousands of digits
        raise InputError(f"{path}: not valid JSON ({first_line(error)})") from error
    except RecursionError as error:
        raise InputError(f"{path}: nested too deeply") from error
