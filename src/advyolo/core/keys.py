"""Cache keys: hashes of all that decides a result, including the code that computes it."""

import ast
import dataclasses
import functools
import uuid
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from advyolo.core.files import digest

# The packages whose code decides an experiment's results. A trained source enters its keys as a file, by its hash.
_PACKAGES = ("core", "datasets", "networks", "detectors", "attacks", "conditions", "metrics", "engine")
# Every result depends on these. An extra's version belongs only in the keys of what uses it: see `library_versions`.
_LIBRARIES = (
    *("torch", "torchvision", "numpy", "pillow", "rasterio", "faster-coco-eval"),
    *("ultralytics", "ultralytics-opencv-headless", "opencv-python", "opencv-python-headless"),
)
_HAS_DOCSTRING = ast.Module | ast.ClassDef | ast.FunctionDef


class Key(str):
    """The name under which a result is cached."""

    @classmethod
    def of(cls, *parts: Any, once: str | None = None) -> "Key":
        """Hash the parts, with the code and the libraries that turn them into a result.

        A user's own part may read anything, so no hash of it is complete. A key that holds one is new each time, or
        the same only for the same object and the same `once`.
        """
        return cls(digest([_code_digest(), describe(parts, once or uuid.uuid4().hex)]))


def describe(part: Any, once: str = "") -> Any:
    """Turn a part into plain data. Whatever is not ours is only named, and with `once` told apart from every other."""
    if isinstance(part, tuple | list):
        return [describe(item, once) for item in part]
    if isinstance(part, str | int | float | None):
        return part
    description = {"part": getattr(part, "__name__", type(part).__name__)}
    if type(part).__module__.startswith("advyolo.") and dataclasses.is_dataclass(part):
        for field in dataclasses.fields(part):
            description[field.name] = describe(getattr(part, field.name), once)
    elif once:
        description["object"] = f"{once} {id(part)}"
    return description


@functools.cache
def library_versions(*names: str) -> tuple[str, ...]:
    """Give the versions of those of these libraries that are installed."""
    return tuple(each.version for name in names for each in distributions(name=name))


@functools.cache
def _code_digest() -> str:
    """Hash the code and the libraries that decide results."""
    root = Path(__file__).parents[1]
    files = [file for package in _PACKAGES for file in sorted((root / package).rglob("*.py"))]
    return digest([[_syntax_digest(file.read_bytes()) for file in files], library_versions(*_LIBRARIES)])


@functools.cache
def _syntax_digest(source: bytes) -> str:
    """Hash what Python source does, leaving out its comments, docstrings and layout."""
    tree = ast.parse(source)
    _drop_docstrings(tree)
    return digest(ast.dump(tree, annotate_fields=False))


def _drop_docstrings(node: ast.AST) -> None:
    """Remove the docstring of a module, class or function, and those of the definitions in it."""
    if isinstance(node, _HAS_DOCSTRING):
        if ast.get_docstring(node, clean=False) is not None:
            del node.body[0]
        for statement in node.body:
            _drop_docstrings(statement)
