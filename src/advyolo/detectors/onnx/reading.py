"""What an ONNX file is: from its makers' metadata, from its inputs and outputs, or from the files beside it."""

import ast
import json
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from advyolo.core.errors import InputError, first_line, require, unknown
from advyolo.core.parsing import located, lower_keys, read_lines, read_yaml
from advyolo.detectors.base import class_names
from advyolo.detectors.onnx.conventions import LAYOUTS, recognised_layout, ultralytics_layouts
from advyolo.detectors.onnx.entry import Entry, read_entry
from advyolo.detectors.onnx.layout import Layout
from advyolo.detectors.sidecars import as_list, layout_file, names_file, normalisation
from advyolo.networks.building import listed_names
from advyolo.networks.checkpoints import base_in

_CHOICES = {
    "boxes": ("xywh", "xyxy"),
    "units": ("pixels", "fractions", "cells"),
    "resize": ("letterbox", "corner", "stretch"),
    "colours": ("rgb", "bgr"),
    "scores": ("probabilities", "logits", "softmax"),
    "background": ("last", "first"),
}
_KEYS = ("layout", "outputs", "imgsz", "stride", "mean", "std", *_CHOICES)
_FIXED_BY_MAKERS = ("outputs", "boxes", "units", "scores")  # in a file whose layout is recognised
_LITERALS = ("names", "imgsz", "stride", "args", "kpt_shape")  # of Ultralytics' metadata, written as Python
_RF_DETR_METADATA = "rfdetr_inference"
_MASK_COEFFICIENTS = 32


@dataclass(frozen=True)
class Description:
    """`layouts` are those that the file may have, likeliest first. Each row has `extras` values after its scores."""

    names: tuple[str, ...]
    entry: Entry
    layouts: tuple[Layout, ...]
    extras: int
    base: str | None


def describe(path: Path, session: Any) -> Description:
    """Gather all that is known of a model before it is run. What STEM.layout states goes before the file's own."""
    file = layout_file(path)
    stated = lower_keys(read_yaml(file)) if file else {}
    try:
        metadata = _metadata(session)
    except (ValueError, SyntaxError, LookupError, TypeError, AttributeError, MemoryError, RecursionError) as error:
        require(file, f"{path}: its metadata is damaged ({first_line(error)})")
        metadata = {}
    is_ultralytics = bool(metadata.get("names")) and "stride" in metadata
    recognised = recognised_layout(session)
    require(
        file or recognised or is_ultralytics,
        f"{path}: lacks Ultralytics' metadata; in {path.stem}.layout beside it, write 'layout: ' and one of "
        f"{', '.join(LAYOUTS)}, and list its classes, one a line, in {path.stem}.names",
    )
    require(metadata.get("task", "detect") in ("detect", "obb", "segment", "pose"), f"{path}: is not a detector")
    names = metadata.get("names") or _names_beside(path)
    with located(file or path):
        defaults = {"imgsz": 640} if is_ultralytics and not file else {}
        entry = read_entry(path, session, defaults | metadata | stated)
        changes = _stated_changes(file, stated, entry) if file else {}
        if recognised:
            free = {key: value for key, value in changes.items() if key not in _FIXED_BY_MAKERS}
            layouts: tuple[Layout, ...] = (replace(recognised, **(metadata.get("rf_detr", {}) | free)),)
        elif file:
            layouts = _stated_layouts(file, stated["layout"], changes)
        else:
            layouts = ultralytics_layouts(metadata)
        extras = _extras(session, metadata, layouts[0])
    return Description(names, entry, layouts, extras, metadata.get("base"))


def _metadata(session: Any) -> dict[str, Any]:
    """Read what Ultralytics or RF-DETR wrote into the file."""
    metadata = dict(session.get_modelmeta().custom_metadata_map)
    if _RF_DETR_METADATA in metadata:
        return _rf_detr_metadata(json.loads(metadata[_RF_DETR_METADATA]))
    for key in metadata.keys() & _LITERALS:
        metadata[key] = ast.literal_eval(metadata[key])
    return metadata | {"names": listed_names(metadata.get("names", ())), "base": base_in(metadata.get("args", {}))}


def _rf_detr_metadata(written: dict[str, Any]) -> dict[str, Any]:
    """Give each logit its class's name, or an empty one, and keep the model's own normalisation."""
    unnamed = dict.fromkeys(map(str, range(min(written["num_classes"], 10_000))), "")
    of_layout = {
        "mean": tuple(255.0 * value for value in written["means"]),
        "std": tuple(255.0 * value for value in written["stds"]),
        "background": "last",
    }
    return {"names": class_names(unnamed | written["class_id_to_name"]), "rf_detr": of_layout}


def _names_beside(path: Path) -> tuple[str, ...]:
    file = names_file(path)
    names = tuple(read_lines(file)) if file else ()
    require(names, f"{path}: holds no class names; list them, one a line, in {path.stem}.names beside it")
    return names


def _stated_changes(file: Path, stated: dict[str, Any], entry: Entry) -> dict[str, Any]:
    """Check the keys of STEM.layout, and return the fields of a `Layout` that they set."""
    changes: dict[str, Any] = {"std": (1.0,)} if entry.dtype == np.uint8 else {}
    for key, given in stated.items():
        _chosen(file, "key", key, _KEYS)
        if key in _CHOICES:
            changes[key] = _chosen(file, key, given, _CHOICES[key])
        elif key == "outputs":
            changes[key] = tuple(map(str, as_list(given)))
    return changes | normalisation(file, stated, entry.channels)


def _stated_layouts(file: Path, name: object, changes: dict[str, Any]) -> tuple[Layout, ...]:
    has_second_output = len(changes.get("outputs", ())) > 1
    for key in changes.keys() & {"scores", "background"}:
        require(has_second_output, f"{file}: '{key}' needs 'outputs', with the boxes first and then the scores")
    return tuple(replace(layout, **changes) for layout in LAYOUTS[_chosen(file, "layout", name, LAYOUTS)])


def _chosen(file: Path, key: str, given: object, valid: Collection[str]) -> str:
    value = str(given).strip().lower()
    if value not in valid:
        raise InputError(f"{file}: {unknown(key, given, valid)}")
    return value


def _extras(session: Any, metadata: dict[str, Any], layout: Layout) -> int:
    """Count the values after a row's scores: the coefficients of a mask, key points, and an angle."""
    angle = int(layout.oriented)
    if layout.outputs:
        return angle
    prototypes = next((each.shape[1] for each in session.get_outputs()[1:] if len(each.shape) == 4), None)
    if not isinstance(prototypes, int):
        prototypes = _MASK_COEFFICIENTS if metadata.get("task") == "segment" else 0
    return prototypes + int(np.prod(metadata.get("kpt_shape", 0))) + angle
