"""The one maker of cache keys."""

import dataclasses
import functools
import uuid
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from advyolo.core.files import digest, file_digest

# Each package decides the results of those after it. Reports and commands decide none.
_PACKAGES = ("core", "datasets", "networks", "detectors", "attacks", "conditions", "training", "metrics", "engine")
_LIBRARIES = (
    *(
        "torch",
        "torchvision",
        "numpy",
        "pillow",
        "rasterio",
        "faster-coco-eval",
        "onnxruntime",
        "onnx2fx",
        "transformers",
        "timm",
    ),
    *("ultralytics", "ultralytics-opencv-headless", "opencv-python", "opencv-python-headless"),
)


class Key(str):
    @classmethod
    def of(cls, package: str, *parts: Any, once: str | None = None) -> "Key":
        """A hash of the parts, and of the code that turns them into a result: that of `package` and all below it.

        A user's own part may read anything, so no hash of it is complete. A key that holds one is new each time, or
        the same only for the same object and the same `once`.
        """
        return cls(digest([_code(package), describe(parts, once or uuid.uuid4().hex)]))


def describe(part: Any, once: str = "") -> Any:
    """As plain data. Whatever is not ours is only named, and with `once` told apart from every other."""
    if isinstance(part, tuple | list):
        return [describe(item, once) for item in part]
    if isinstance(part, str | int | float | None):
        return part
    described = {"part": getattr(part, "__name__", type(part).__name__)}
    if type(part).__module__.startswith("advyolo.") and dataclasses.is_dataclass(part):
        return described | {field.name: describe(getattr(part, field.name), once) for field in dataclasses.fields(part)}
    return described | ({"object": f"{once} {id(part)}"} if once else {})


@functools.cache
def _code(package: str) -> str:
    root = Path(__file__).parents[1]
    below = _PACKAGES[: _PACKAGES.index(package) + 1]
    files = [file_digest(path) for name in below for path in sorted((root / name).rglob("*.py"))]
    installed = [each.version for name in _LIBRARIES for each in distributions(name=name)]
    return digest([files, installed])
