"""Generated overhead scenes for the demo: aircraft, tanks and ships on fields, roads and water."""

from pathlib import Path

import cv2
import numpy as np

from advyolo.core.boxes import Array, Boxes, hull, intersections
from advyolo.datasets.images.image_file import write_png
from advyolo.datasets.writing import write_description, write_labels

SIDE = 192
NAMES = ("airplane", "storage tank", "ship")
_VERSION = 1  # part of the folder's name; raise it when the scenes change
_OVERSAMPLING = 3  # scenes are drawn this much larger and then shrunk, for soft edges
_EMPTY_SHARE = 0.08
# One side of each outline, from nose to tail, within a circle of radius 1.
_HALF_PLANE = [(1, 0), (0.85, 0.1), (0.25, 0.12), (-0.25, 0.95), (-0.42, 0.95), (-0.2, 0.12),
               (-0.7, 0.08), (-0.92, 0.38), (-1, 0.38), (-0.95, 0)]  # fmt: skip
_HALF_SHIP = [(1, 0), (0.6, 0.24), (-0.9, 0.26), (-1, 0.15)]
_LAND_COLOURS = np.array([(96, 118, 78), (132, 124, 96), (112, 116, 112), (78, 104, 74), (60, 92, 112)])
_ROOF_COLOURS = np.array([(165, 160, 155), (150, 118, 104)])
_ROAD_COLOUR = (128, 128, 130)
_SHADOW_COLOUR = np.full(3, 58.0)
_SHADOW_OFFSET = 1.2


def generated(parent: Path, train: int = 400, val: int = 40) -> Path:
    """Return the folder of a YOLO dataset of scenes in `parent`, after writing it if it is not there."""
    folder = parent / f"scenes-v{_VERSION}-{train}-{val}"
    if not (folder / "data.yaml").exists():
        for index in range(train + val):
            pixels, boxes = scene(np.random.default_rng(index))
            split = "train" if index < train else "val"
            write_png(folder / "images" / split / f"{index:04}.png", pixels)
            write_labels(folder / "labels" / split / f"{index:04}.txt", boxes, (SIDE, SIDE), NAMES)
        write_description(folder, NAMES, "images/train", "images/val")
    return folder


def scene(rng: np.random.Generator) -> tuple[Array, Boxes]:
    """Draw one scene with up to seven objects that do not overlap. Returns its pixels and their boxes."""
    canvas = _ground(rng)
    placed = Boxes.of()
    attempts = 0 if rng.random() < _EMPTY_SHARE else rng.integers(3, 8)
    for _ in range(attempts):
        label = rng.integers(len(NAMES))
        radius = rng.uniform(12, 22)
        angle = rng.uniform(0, 2 * np.pi)
        centre = rng.uniform(radius, SIDE - radius, 2)
        scale_and_turn = radius * np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        body, detail = (outline @ scale_and_turn + centre for outline in _outlines(NAMES[label]))
        box = Boxes.of(hull(body[None]), [label]).clipped((SIDE, SIDE))
        if not intersections(box, placed).any():
            paint = rng.uniform(150, 200) + rng.uniform(-12, 12, 3)
            _fill(canvas, (body + _SHADOW_OFFSET) * _OVERSAMPLING, _SHADOW_COLOUR)
            _fill(canvas, body * _OVERSAMPLING, paint)
            _fill(canvas, detail * _OVERSAMPLING, paint * 0.75)
            placed = Boxes.joined([placed, box])
    pixels = cv2.resize(canvas, (SIDE, SIDE), interpolation=cv2.INTER_AREA) + rng.normal(0, 2.5, (SIDE, SIDE, 3))
    return pixels.clip(0, 255).astype(np.uint8), placed


def _outlines(name: str) -> tuple[Array, Array]:
    """Return the outline of an object's body, and that of a darker detail on it."""
    if name == "storage tank":
        angles = np.linspace(0, 2 * np.pi, 24)
        circle = np.stack([np.cos(angles), np.sin(angles)], 1)
        return 0.7 * circle, 0.4 * circle
    half = np.array(_HALF_PLANE if name == "airplane" else _HALF_SHIP)
    body = np.concatenate([half, half[::-1] * (1, -1)])
    detail_width = 0.1 if name == "airplane" else 0.55
    return body, body * (0.5, detail_width)


def _ground(rng: np.random.Generator) -> Array:
    """Draw mottled land with fields, buildings and a road."""
    side = SIDE * _OVERSAMPLING
    canvas = np.full((side, side, 3), rng.choice(_LAND_COLOURS), np.uint8)
    _scatter_rectangles(canvas, rng, 6, (0.3, 0.8), _LAND_COLOURS)
    # Buildings are as bright as the objects, so that brightness alone does not give those away.
    _scatter_rectangles(canvas, rng, 5, (0.04, 0.13), _ROOF_COLOURS)
    top_x, bottom_x = rng.integers(0, side, 2).tolist()
    cv2.line(canvas, (top_x, 0), (bottom_x, side), _ROAD_COLOUR, 4 * _OVERSAMPLING)
    mottle = cv2.resize(rng.normal(0, 6, (24, 24)).astype(np.float32), (side, side), interpolation=cv2.INTER_CUBIC)
    return (canvas + mottle[..., None]).clip(0, 255).astype(np.uint8)


def _scatter_rectangles(
    canvas: Array, rng: np.random.Generator, count: int, side_range: tuple[float, float], colours: Array
) -> None:
    """Paint turned rectangles at random. Their sides are in `side_range`, as shares of the canvas."""
    for _ in range(count):
        centre = rng.uniform(0, len(canvas), 2).tolist()
        sides = (rng.uniform(*side_range, 2) * len(canvas)).tolist()
        corners = cv2.boxPoints((centre, sides, rng.uniform(0, 180)))
        _fill(canvas, corners, rng.choice(colours) + rng.uniform(-10, 10, 3))


def _fill(canvas: Array, outline: Array, colour: Array) -> None:
    cv2.fillPoly(canvas, [outline.astype(np.int32)], colour.tolist())
