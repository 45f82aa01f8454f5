"""Generated overhead scenes for the demo: aircraft, tanks and ships on fields, roads and water."""

from pathlib import Path

import cv2
import numpy as np

from advyolo.core.boxes import Array, Boxes, hull, intersections
from advyolo.datasets.images.image_file import write_png
from advyolo.datasets.writing import write_description, write_labels

SIDE = 192
NAMES = ("airplane", "storage tank", "ship")
_VERSION = 1
_FINE = 3  # drawn this much larger, then shrunk, for soft edges
_HALF_PLANE = [(1, 0), (0.85, 0.1), (0.25, 0.12), (-0.25, 0.95), (-0.42, 0.95), (-0.2, 0.12),
               (-0.7, 0.08), (-0.92, 0.38), (-1, 0.38), (-0.95, 0)]  # fmt: skip
_HALF_SHIP = [(1, 0), (0.6, 0.24), (-0.9, 0.26), (-1, 0.15)]
_LAND = np.array([(96, 118, 78), (132, 124, 96), (112, 116, 112), (78, 104, 74), (60, 92, 112)])


def generated(parent: Path, train: int = 400, val: int = 40) -> Path:
    """The folder of a YOLO dataset of scenes, written unless it is there already."""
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
    canvas = _ground(rng)
    placed = Boxes.of()
    for _ in range(0 if rng.random() < 0.08 else rng.integers(3, 8)):
        label = rng.integers(len(NAMES))
        radius = rng.uniform(12, 22)
        angle = rng.uniform(0, 2 * np.pi)
        centre = rng.uniform(radius, SIDE - radius, 2)
        turn = radius * np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        body, detail = (outline @ turn + centre for outline in _outlines(NAMES[label]))
        box = Boxes.of(hull(body[None]), [label]).clipped((SIDE, SIDE))
        if not intersections(box, placed).any():
            paint = rng.uniform(150, 200) + rng.uniform(-12, 12, 3)
            for outline, colour in ((body + 1.2, np.full(3, 58.0)), (body, paint), (detail, paint * 0.75)):
                cv2.fillPoly(canvas, [(outline * _FINE).astype(np.int32)], colour.tolist())
            placed = Boxes.joined([placed, box])
    pixels = cv2.resize(canvas, (SIDE, SIDE), interpolation=cv2.INTER_AREA) + rng.normal(0, 2.5, (SIDE, SIDE, 3))
    return pixels.clip(0, 255).astype(np.uint8), placed


def _outlines(name: str) -> tuple[Array, Array]:
    """A body, and a darker detail on it."""
    if name == "storage tank":
        circle = np.stack([f(np.linspace(0, 2 * np.pi, 24)) for f in (np.cos, np.sin)], 1)
        return 0.7 * circle, 0.4 * circle
    half = np.array(_HALF_PLANE if name == "airplane" else _HALF_SHIP)
    body = np.concatenate([half, half[::-1] * (1, -1)])
    return body, body * (0.5, 0.1 if name == "airplane" else 0.55)


def _ground(rng: np.random.Generator) -> Array:
    side = SIDE * _FINE
    canvas = np.full((side, side, 3), rng.choice(_LAND), np.uint8)
    # Fields, then buildings as bright as the objects, so that brightness alone does not give those away.
    for count, sides, colours in (
        (6, (0.3, 0.8), _LAND),
        (5, (0.04, 0.13), np.array([(165, 160, 155), (150, 118, 104)])),
    ):
        for _ in range(count):
            centre = rng.uniform(0, side, 2).tolist()
            extent = (rng.uniform(*sides, 2) * side).tolist()
            corners = cv2.boxPoints((centre, extent, rng.uniform(0, 180)))
            cv2.fillPoly(canvas, [corners.astype(np.int32)], (rng.choice(colours) + rng.uniform(-10, 10, 3)).tolist())
    start, end = rng.integers(0, side, 2).tolist()
    cv2.line(canvas, (start, 0), (end, side), (128, 128, 130), 4 * _FINE)
    mottle = cv2.resize(rng.normal(0, 6, (24, 24)).astype(np.float32), (side, side), interpolation=cv2.INTER_CUBIC)
    return (canvas + mottle[..., None]).clip(0, 255).astype(np.uint8)
