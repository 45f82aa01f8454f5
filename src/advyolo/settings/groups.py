"""The fields that several commands share: single ones as annotations, and whole groups as base classes."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY
from typing import TYPE_CHECKING, Annotated, Any

from advyolo.core.paths import PathLike
from advyolo.settings.base import Settings, settings_class
from advyolo.settings.conforming import Many, stand_in
from advyolo.settings.option import Option, Section
from advyolo.settings.to_argv import spelled

if TYPE_CHECKING:
    from torch.nn import Module

    Detector = Any
    Attack = Any
else:
    Module = stand_in("torch.nn", "Module")
    Detector = stand_in("advyolo.detectors.base", "Detector")
    Attack = stand_in("advyolo.attacks.parts", "Attack")

Weights = PathLike | Module
ModelLike = PathLike | Detector | Module
Filter = str | Callable[..., Any]  # a defence or a condition: a name, or the user's own function

CONFIDENCE = 0.25
SENSORS = ("optical", "thermal", "sar")
DATA_HELP = "a dataset's folder or file; `nwpu` downloads NWPU VHR-10"


def grey_levels(word: str) -> float:
    """Read a budget, written as `8` or `8/255`."""
    return float(word.strip().removesuffix("/255"))


def list_of_grey_levels(word: str) -> list[float]:
    """Read budgets such as `2,4,8`."""
    return [grey_levels(part) for part in word.split(",")]


def list_of_bands(word: str) -> list[int]:
    """Read band numbers such as `3,2,1`."""
    return [int(band) for band in re.split(r"[,;\s]+", word.strip())]


def _levels_as_text(levels: str | Sequence[float] | None) -> str | None:
    """Write a pair of levels as `LOW,HIGH`."""
    if levels is None or isinstance(levels, str):
        return levels
    return ",".join(map(spelled, levels))


def _class_map_as_texts(class_map: Any) -> Any:
    """Write a class map as a tuple of `OLD=NEW` texts and files. A mapping with `=` in a name has to stay one."""
    if isinstance(class_map, tuple):
        return class_map
    if not isinstance(class_map, Mapping):
        return (class_map,) if class_map else ()
    pairs = tuple(f"{old}={new or ''}" for old, new in class_map.items())
    return pairs if all(pair.count("=") == 1 for pair in pairs) else class_map


Data = Annotated[PathLike, Option(DATA_HELP, "D", required=True)]
Targets = Annotated[
    Many[ModelLike], Option("a detector to score: a file, or FILE.py:NAME from your own code", "W", required=True)
]
RunFolder = Annotated[PathLike, Option("a new folder, or that of a run to resume or add to", "DIR", required=True)]
NewCheckpoint = Annotated[PathLike, Option("the checkpoint to write", "FILE", required=True)]
Sources = Annotated[Many[ModelLike], Option("a model whose gradients make the attack", "W")]
Bases = Annotated[
    Many[Weights],
    Option(
        "public weights to start an attacker from: a file, a timm folder, or yolov8n.pt or hf:timm/NAME to download",
        "W",
    ),
]
Limit = Annotated[int | None, Option("use at most N images, spread evenly", "N", Section.DATA)]
Steps = Annotated[int | None, Option("iterations (default: the attack's own)", "N", Section.ATTACKS)]
Region = Annotated[
    str | None,
    Option("change only the objects, or only the background (default: every pixel)", "WHERE", Section.ATTACKS),
]
Sensor = Annotated[
    str, Option("optical, thermal or sar, which decides the conditions that apply", "KIND", Section.WEATHER, SENSORS)
]
Conditions = Annotated[
    Many[Filter],
    Option(
        "a condition such as haze, haze:2 or haze:2+blur:1 (default: all of the sensor's, at levels 1 to 3)",
        "NAME",
        Section.WEATHER,
    ),
]
WithConditions = Annotated[bool, Option("also score under weather and sensors", section=Section.WEATHER)]
Defences = Annotated[
    Many[Filter],
    Option("also score each target behind jpeg, median, bit-depth or resize, as in jpeg:50", "NAME", Section.OUTPUT),
]
Detections = Annotated[
    PathLike | None, Option("write the detections in this folder, as COCO results and GeoJSON", "DIR", Section.OUTPUT)
]
Confidence = Annotated[float, Option("the operating confidence, for counting objects", "X", Section.OUTPUT)]
Epochs = Annotated[float | None, Option("train on this many times the dataset's pixels", "N")]
Seed = Annotated[int, Option("the seed of every random draw", "N", Section.EFFORT)]
ImageSize = Annotated[
    int | None, Option("the input's long side in pixels (default: each model's own)", "PX", Section.FRAMING)
]
Tile = Annotated[
    bool | None, Option("work on large scenes in tiles (default: if shrinking loses objects)", section=Section.FRAMING)
]
Device = Annotated[str | None, Option("cpu, cuda or cuda:N (default: CUDA if there is one)", "NAME", Section.COMPUTE)]
Batch = Annotated[int | None, Option("images in a batch (default: what suits the device)", "N", Section.COMPUTE)]


def _reading(help: str, metavar: str, **more: Any) -> Option:
    """Describe an option that says how a dataset is read."""
    return Option(help, metavar, Section.DATA, **more)


@settings_class
class ReadingSettings(Settings):
    """How a dataset is read. `docs/data.md` describes each choice."""

    _: KW_ONLY
    split: Annotated[
        str | None,
        _reading(
            "train, val, trainval, test, held-out, all, or a list of the dataset's own (default: val, else test, else "
            "all)",
            "NAME",
        ),
    ] = None
    limit: Limit = None
    format: Annotated[
        str | None,
        _reading(
            "nwpu, hrsc2016, yolo, dota, visdrone, fair1m, voc, coco, xview, geojson, darknet, cvat, labelme or "
            "images (default: by layout)",
            "NAME",
        ),
    ] = None
    images: Annotated[
        PathLike | None, _reading("the folder of the images, where they lie elsewhere or two folders fit", "DIR")
    ] = None
    labels: Annotated[
        PathLike | None, _reading("which of several sets of labels to read: a part of their path, such as v1.5", "TEXT")
    ] = None
    label_size: Annotated[
        str | None, _reading("where labels state another size than their image's: stated or image", "WHICH")
    ] = None
    missing_labels: Annotated[
        str | None, _reading("an image without a label file: empty or skip (default: by format)", "HOW")
    ] = None
    voc_origin: Annotated[
        int | None, _reading("the number of the first pixel in VOC's boxes (default: 1, but 0 for DIOR and CVAT)", "N")
    ] = None
    coordinates: Annotated[
        str | None, _reading("of GeoJSON labels: map or pixel (default: whichever fits the image)", "KIND")
    ] = None
    class_property: Annotated[
        str | None, _reading("the property of GeoJSON features that names their class, or none for one class", "NAME")
    ] = None
    levels: Annotated[
        str | Sequence[float] | None,
        _reading(
            "how images of over 8 bits become 8-bit: high-byte, stretch or LOW,HIGH", "HOW", standardise=_levels_as_text
        ),
    ] = None
    bands: Annotated[
        Sequence[int] | None,
        _reading(
            "the bands that are red, green and blue, from 1, such as 3,2,1", "R,G,B", commas=True, parse=list_of_bands
        ),
    ] = None
    class_map: Annotated[
        Mapping[str, str | None] | Sequence[PathLike] | PathLike | None,
        _reading(
            "rename a class with OLD=NEW, drop one with OLD=, or give a YAML file of those",
            "MAP",
            repeats=True,
            standardise=_class_map_as_texts,
        ),
    ] = ()


@settings_class
class ComputeSettings(Settings):
    """The hardware that does the work. Only `precision` changes results beyond rounding."""

    _: KW_ONLY
    device: Device = None
    batch: Batch = None
    precision: Annotated[
        str | None,
        Option("bfloat16 or float32, for sources (default: the faster on this device)", "NAME", Section.COMPUTE),
    ] = None
    workers: Annotated[int | None, Option("share the work among N local Ray workers", "N", Section.COMPUTE)] = None
    ray: Annotated[str | None, Option("join the Ray cluster at this address", "ADDRESS", Section.COMPUTE)] = None


@settings_class
class EngineSettings(ComputeSettings, ReadingSettings):
    """All that the engine needs to run detectors on a dataset: how to read it, how to frame it, and the hardware."""

    _: KW_ONLY
    imgsz: ImageSize = None
    tile: Tile = None
