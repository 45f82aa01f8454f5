"""Reading text, YAML, XML and JSON within the stated limits, with errors that name the file and the line."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError

import yaml
from defusedxml.ElementTree import iterparse

from advyolo.core import limits
from advyolo.core.errors import InputError, first_line, require

# What Python raises when code meets JSON or YAML of another shape than it expects.
SHAPE_ERRORS = (KeyError, TypeError, ValueError, AttributeError, IndexError)
_HEAD_BYTES = 1 << 16
_COMMENT_IN_LIST = re.compile(r"#(\s|#|$)")  # "#1" may be a name
_SEPARATOR_OTHER_THAN_SPACE = re.compile(r'[,;|"(]')
_SPACED_COMMA = re.compile(r"\s+,\s*|,\s+")
_FULL_WIDTH_TO_ASCII = str.maketrans("（），；｜．－−", "(),;|.--")  # as East Asian keyboards and word processors type


def read_text(path: Path, max_bytes: int = limits.LABEL_BYTES) -> str:
    """Read a UTF-8 file, with or without a byte order mark."""
    limits.check(path, path.stat().st_size, max_bytes, "bytes")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: is not UTF-8 text (byte {error.start}); save it as UTF-8") from error
    if "\0" in text:
        raise InputError(f"{path}: is not UTF-8 text (it holds zero bytes); save it as UTF-8")
    return text


def read_head(path: Path) -> str:
    """Read the start of a file in lower case, to tell what kind it is. Any bytes will do."""
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES).replace(b"\0", b"").decode(errors="replace").lower()


def read_lines(path: Path) -> list[str]:
    """Read a plain list with one item to a line, leaving out blank lines and comments."""
    lines = map(str.strip, read_text(path).splitlines())
    return [line for line in lines if line and not _COMMENT_IN_LIST.match(line)]


def number(text: object) -> float:
    """Parse a finite number, written with a decimal point or comma."""
    if type(text) is float:
        value = text
    else:
        try:
            value = float(str(text).replace(",", ".").replace("_", "!"))  # Python would read 1_0 as 10
        except ValueError:
            value = math.nan
    if not math.isfinite(value):
        raise ValueError(f"{str(text)[:40]!r} is not a number")
    return value


def whole(text: object) -> int:
    """Parse a whole number, which may be written as 3 or 3.0."""
    value = number(text)
    if not value.is_integer():
        raise ValueError(f"{text!r} is not a whole number")
    return int(value)


def identifier(value: object) -> str:
    """Turn an id into text, so that 1, 1.0 and "1" are the same id."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value).strip()


def flag(value: object) -> bool:
    """Tell whether a flag such as `difficult` is set. It may be a boolean, a word or a number."""
    word = str(value or "").strip().lower()
    if word in ("", "false", "no", "unspecified"):
        return False
    return word in ("true", "yes") or number(word) != 0


def split_row(line: str) -> list[str]:
    """Split a row at spaces, tabs, semicolons, bars or commas, and drop its quotes and brackets.

    Where other separators are in use, a single comma within a field is a decimal comma, and stays.
    """
    if not line.isascii():
        line = line.translate(_FULL_WIDTH_TO_ASCII)
    if not _SEPARATOR_OTHER_THAN_SPACE.search(line):
        return line.split()
    if "(" in line:
        line = re.sub(r"[(),]", " ", line)
    line = re.sub(r'[;|"]', " ", line).rstrip(", \t")
    fields = _SPACED_COMMA.sub(",", line).split()
    commas_separate = len(fields) == 1 or any(field.count(",") > 1 for field in fields)
    return line.replace(",", " ").split() if commas_separate else fields


def lower_keys(mapping: dict[str, Any]) -> dict[str, Any]:
    """Copy a mapping with its keys stripped and in lower case."""
    return {key.strip().lower(): value for key, value in mapping.items()}


@contextmanager
def located(where: object) -> Iterator[None]:
    """Turn the errors that content of the wrong shape causes into an `InputError` that starts with `where`."""
    try:
        yield
    except SHAPE_ERRORS as error:
        if isinstance(error, InputError):
            raise
        raise error_at(where, error) from error


def error_at(where: object, error: Exception) -> InputError:
    """Word one of `SHAPE_ERRORS` for the user. In a long loop, catching them is faster than `located`."""
    cause = f"{error} is missing" if isinstance(error, KeyError) else error
    return InputError(f"{where}: {cause}")


def read_json(path: Path) -> Any:
    """Read a JSON file."""
    text = read_text(path, limits.JSON_BYTES)
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: not valid JSON ({error.msg})") from error
    except ValueError as error:  # a number of thousands of digits
        raise InputError(f"{path}: not valid JSON ({first_line(error)})") from error
    except RecursionError as error:
        raise InputError(f"{path}: nested too deeply") from error


def read_xml(path: Path, max_bytes: int | None = None) -> Element:
    """Read an XML file and return its root, with tags in lower case and without namespaces. Entities are refused.

    Without `max_bytes`, the limit on one label file applies.
    """
    limits.check(path, path.stat().st_size, max_bytes or limits.LABEL_BYTES, "bytes")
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
    return element  # the last element to end is the root


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a YAML mapping. Its scalars all stay text, so that a class named `no` or `007` keeps its name."""
    text = read_text(path, limits.YAML_BYTES)
    text = text.replace("\xa0", " ")  # text copied from a web page has no-break spaces
    try:
        _check_yaml_size(path, text)
        content = yaml.load(text, _TextLoader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{path}, line {mark.line + 1}" if mark else path
        problem = getattr(error, "problem", None) or first_line(error)
        raise InputError(f"{where}: not valid YAML ({problem})") from error
    require(isinstance(content, dict), f"{path}: should hold lines of the form 'key: value'")
    return content


class _TextLoader(yaml.BaseLoader):
    """A loader that keeps scalars as text, refuses repeated keys, and applies the merge key `<<`."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """Build one mapping."""
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value!r} stands twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        mapping = super().construct_mapping(node, deep)
        inherited = mapping.pop("<<", {})
        return {**inherited, **mapping} if isinstance(inherited, dict) else mapping


def _check_yaml_size(path: Path, text: str) -> None:
    """Refuse YAML that nests too deeply, or has too many values once its aliases are written out. Builds nothing."""
    total = 0
    anchor_sizes = {}
    open_collections: list[tuple[str | None, int]] = []  # the anchor of each, and the total at its start
    for event in yaml.parse(text, yaml.BaseLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, total))
            limits.check(path, len(open_collections), limits.NESTING, "levels of nesting")
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, total_at_start = open_collections.pop()
            anchor_sizes[anchor] = total - total_at_start
        total += anchor_sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        limits.check(path, total, limits.YAML_NODES, "values")
