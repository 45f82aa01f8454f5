"""What an ONNX file is: from Ultralytics' metadata, or from what files beside it state."""

import ast
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args, get_type_hints

import numpy as np

from advyolo.core import limits
from advyolo.core.errors import InputError, first_line, require, unknown
from advyolo.core.parsing import located, lower_keys, number, read_lines, read_yaml, split_row, whole
from advyolo.detectors.onnx.layout import Entry, Layout
from advyolo.detectors.sidecars import layout_file, names_file
from advyolo.networks.checkpoints import base_in, listed_names

_DETR = Layout("rows", units="fractions", resize="stretch", suppress=False)
# A name stands for each form that such models are exported in. Their outputs tell those apart.
LAYOUTS = {
    "yolov8": (Layout("columns"),),
    "yolov8-obb": (Layout("columns", oriented=True), Layout("detections", oriented=True)),
    "yolov5": (Layout("objectness"),),
    "rows": (Layout("rows"),),
    "detections": (Layout("detections", "xyxy"),),
    "rtdetr": (replace(_DETR, output="detections"), _DETR),
}
_CHOICES = ("boxes", "units", "resize", "colours", "scores")
_KEYS = ("layout", "outputs", "imgsz", "stride", "mean", "std", *_CHOICES)
_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(uint8)": np.uint8}
_LARGEST_SIDE = 16_384


@dataclass(frozen=True)
class Description:
    """`layouts` are those that the file may have, likeliest first. Each row has `extras` values after its scores."""

    names: tuple[str, ...]
    entry: Entry
    layouts: tuple[Layout, ...]
    extras: int
    base: str | None


def describe(path: Path, session: Any) -> Description:
    about = dict(session.get_modelmeta().custom_metadata_map)
    file = layout_file(path)
    stated = lower_keys(read_yaml(file)) if file else {}
    try:
        for key in about.keys() & {"names", "imgsz", "stride", "args", "kpt_shape"}:
            about[key] = ast.literal_eval(about[key])
        names = listed_names(about.get("names", ()))
        base = base_in(about.get("args", {}))
    except (ValueError, SyntaxError, TypeError, AttributeError, MemoryError, RecursionError) as error:
        require(file, f"{path}: its metadata is damaged ({first_line(error)})")
        about = {}
        names = ()
        base = None
    require(
        file or (names and "stride" in about),
        f"{path}: lacks Ultralytics' metadata; in {path.stem}.layout beside it, write 'layout: ' and one of "
        f"{', '.join(LAYOUTS)}, and list its classes, one a line, in {path.stem}.names",
    )
    require(about.get("task", "detect") in ("detect", "obb", "segment", "pose"), f"{path}: is not a detector")
    names = names or tuple(read_lines(listed) if (listed := names_file(path)) else ())
    require(names, f"{path}: holds no class names; list them, one a line, in {path.stem}.names beside it")
    with located(file or path):
        entry = _entry(path, session, about | stated, stated=bool(file))
        layouts = _stated(file, stated, entry) if file else _exported(about)
        masks = [output.shape[1] for output in session.get_outputs()[1:] if len(output.shape) == 4][:1]
        extras = masks[0] if masks and isinstance(masks[0], int) else 32 * (about.get("task") == "segment")
        extras += int(np.prod(about.get("kpt_shape", 0))) + layouts[0].oriented + (layouts[0].scores == "softmax")
    return Description(names, entry, layouts, extras, base)


def _exported(about: dict[str, Any]) -> tuple[Layout, ...]:
    """Most releases do not say which head they exported, or whether it selects its detections itself."""
    if about.get("task") == "obb":
        return LAYOUTS["yolov8-obb"]
    if about.get("head") == "RTDETRDecoder":
        return LAYOUTS["rtdetr"]
    anchored = () if "task" in about else LAYOUTS["yolov5"]  # YOLOv5's repository writes the same metadata as 8.0.0
    return *LAYOUTS["yolov8"], *anchored, *LAYOUTS["detections"], *LAYOUTS["rtdetr"]


def _stated(file: Path, stated: dict[str, Any], entry: Entry) -> tuple[Layout, ...]:
    def chosen(key: str, given: object, valid: Any) -> Any:
        if (value := str(given).strip().lower()) not in valid:
            raise InputError(f"{file}: {unknown(key, given, valid)}")
        return value

    changes: dict[str, Any] = {"std": (1.0,)} if entry.dtype == np.uint8 else {}
    for key, given in stated.items():
        if chosen("key", key, _KEYS) in _CHOICES:
            changes[key] = chosen(key, given, get_args(get_type_hints(Layout)[key]))
        elif key == "outputs":
            changes[key] = tuple(map(str, _fields(given)))
        elif key in ("mean", "std"):
            changes[key] = tuple(map(number, _fields(given)))
            require(len(changes[key]) in (1, entry.channels), f"{file}: {key} needs one value, or one for each channel")
            require(key == "mean" or min(changes[key]) > 0, f"{file}: std should be above 0")
    joins = len(changes.get("outputs", ())) > 1
    require(joins or "scores" not in changes, f"{file}: 'scores' needs 'outputs', with the boxes first and then those")
    return tuple(replace(layout, **changes) for layout in LAYOUTS[chosen("layout", stated["layout"], LAYOUTS)])


def _fields(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else split_row(str(value))


def _entry(path: Path, session: Any, about: dict[str, Any], stated: bool) -> Entry:
    image, *others = session.get_inputs() or [None]
    require(image and not others and len(image.shape) == 4, f"{path}: should take one input, a batch of images")
    require(image.type in _TYPES, f"{path}: takes a {image.type}; images are float32, float16 or uint8")
    batch, *shape = (side if isinstance(side, int) and side > 0 else None for side in image.shape)
    last = shape[0] not in (1, 3) and shape[2] in (1, 3)
    channels, height, width = shape[2:] + shape[:2] if last else shape
    require(channels in (1, 3, None), f"{path}: takes {channels} channels; only RGB and grey models are supported")
    stride = None
    if not (height and width):
        require(not stated or "imgsz" in about, f"{path}: takes any size; state 'imgsz: ' in {path.stem}.layout")
        sides = [whole(side) for side in _fields(about.get("imgsz", 640))]
        stride = None if height or width else whole(about.get("stride", 32))
        height = height or sides[0]
        width = width or sides[-1]
        require(min(height, width, stride or 1) > 0 and stride != 0, f"{path}: its imgsz and stride should be above 0")
    limits.check(path, max(height, width, stride or 1), _LARGEST_SIDE, "pixels a side")
    return Entry(image.name, np.dtype(_TYPES[image.type]), (width, height), stride, batch, channels or 3, last)
