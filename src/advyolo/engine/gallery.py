"""The pictures of a report. They are made from what an experiment has already measured, and no detector is run.

An audit's gallery has, under `entries`, a list for each target. An entry is one condition or attacker, with its `kind`,
its `name`, and as `items` the worst of the `images` on which it was measured. An item has `panels`: the clean image,
each level, and for an attacker the change. A panel has a `title`, a `caption`, the `image` and its `boxes`.
"""

import json
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import cv2
import numpy as np

from advyolo.core.boxes import Array, Boxes, Size, Window
from advyolo.core.pixels import size_of, tiles
from advyolo.detectors.handles import Model
from advyolo.engine.compute.task import ImageVariant
from advyolo.engine.experiment import Experiment
from advyolo.engine.pictures import View, encoded
from advyolo.engine.scoring import CellResult
from advyolo.engine.variants import CLEAN, Conditioned

_IMAGES_A_CAUSE = 2
_BYTES_A_TARGET = 2_800_000  # which keeps the page of one detector under 4 MB
_BYTES_IN_ALL = 9_000_000
_MIN_WIDTH = 320
_MAX_WIDTH = 640
_MAX_CENTRES = 300
_STUDY_SIDE = 640
_SURFACE_SIDE = 50


class Cause(NamedTuple):
    """One level of a condition or one budget of an attacker, which was measured on the first `images` images.

    `kind` is "condition" or "attacker". The levels that share a `title` are shown side by side.
    """

    title: str
    kind: str
    level: float
    variant: ImageVariant
    images: int


def gallery(targets: Sequence[tuple[Model, Experiment, Sequence[Cause]]]) -> dict[str, Any]:
    """Make the content of gallery.json: for each target, the images on which each cause takes most objects."""
    max_bytes = min(_BYTES_A_TARGET, _BYTES_IN_ALL // max(len(targets), 1))
    entries = {target.name: _entries(target, experiment, causes, max_bytes) for target, experiment, causes in targets}
    return {"entries": entries}


def _entries(target: Model, experiment: Experiment, causes: Sequence[Cause], max_bytes: int) -> list[dict[str, Any]]:
    """Make one target's entries. Every cause gets its worst image before any gets a second, until the room is used."""
    by_title = defaultdict(list)
    for cause in sorted(causes, key=lambda cause: cause.level):
        by_title[cause.kind, cause.title].append(cause)
    rankings = [_Ranking(target, experiment, levels) for levels in by_title.values()]
    rankings.sort(key=lambda ranking: -ranking.share_lost)
    items: list[list[dict[str, Any]]] = [[] for _ in rankings]
    used_bytes = 0
    for rank in range(_IMAGES_A_CAUSE):
        for ranking, shown in zip(rankings, items, strict=True):
            if len(shown) < rank or rank >= len(ranking.views):
                continue
            item = ranking.item(rank)
            size = len(json.dumps(item))
            if used_bytes + size <= max_bytes:
                shown.append(item)
                used_bytes += size
    return [ranking.entry(shown) for ranking, shown in zip(rankings, items, strict=True) if shown]


class _Ranking:
    """The images on which all levels of one cause were measured, by the objects that those levels take together.

    `views` has the worst of them, and `share_lost` is the share of the found objects that the worst level takes.
    """

    def __init__(self, target: Model, experiment: Experiment, levels: Sequence[Cause]) -> None:
        self._levels = levels
        self._images = min(level.images for level in levels)
        part = experiment.on(self._images)
        variants = [level.variant for level in levels]
        self._key = "gallery", target.identity, [part.key_of(variant) for variant in variants], part.confidence
        order, self.share_lost = part.kept(partial(_worst_first, part, target, variants), self._key, self._images)
        samples = part.truth(target).samples
        self.views = [View(part, samples[index], target) for index in order]

    def item(self, rank: int) -> dict[str, Any]:
        """Give the panels of the image of this rank, which are made only the first time."""
        view = self.views[rank]
        # Only exact pixels show an attack as it was scored, but they take much room.
        is_exact = rank == 0 and self._levels[0].kind == "attacker" and self._levels[0].title != "noise"
        return view.experiment.kept(partial(_item, view, self._levels, is_exact), self._key, view.sample.id, is_exact)

    def entry(self, items: list[dict[str, Any]]) -> dict[str, Any]:
        """Describe the cause, with these items."""
        return {"kind": self._levels[0].kind, "name": self._levels[0].title, "images": self._images, "items": items}


def _worst_first(experiment: Experiment, target: Model, variants: Sequence[ImageVariant]) -> tuple[list[int], float]:
    """Give the indices of the images that lose most objects, and the share of all that the worst variant takes."""
    scores = experiment.scores([CLEAN, *variants], [target])
    clean, *changed = (np.array(by_target[target.name].found) for by_target in scores)
    lost = clean - np.array(changed)
    order = np.lexsort((-clean, -lost.sum(0)))
    # An image that loses nothing is shown only if there is no other, to say what the levels look like.
    count = np.clip((lost.sum(0) > 0).sum(), 1, _IMAGES_A_CAUSE)
    return order[:count].tolist(), float(lost.sum(1).max() / max(clean.sum(), 1))


def _item(view: View, levels: Sequence[Cause], is_exact: bool) -> dict[str, Any]:
    """Make the panels of one image: clean, at each level, and for an attacker the last level's change."""
    variants = [CLEAN, *(level.variant for level in levels)]
    titles = ["clean", *map(_title_of, levels)]
    outcomes = [view.outcomes(variant) for variant in variants]
    clean_found, *changed_found = (view.scaled(each["found"]) for each in outcomes)
    window = _window_of_most_loss(view.size, clean_found, changed_found)
    pictures = [view.pixels(variant, window) for variant in variants]
    kind = "webp" if is_exact else "jpeg"
    panels = []
    for title, pixels, by_outcome in zip(titles, pictures, outcomes, strict=True):
        boxes = []
        for outcome, some in by_outcome.items():
            boxes += [outline | {"outcome": outcome} for outline in view.outlines(some, window)]
        panels.append(_panel(title, _caption(by_outcome), pixels, kind, boxes))
    if levels[0].kind == "attacker":
        panels.append(_change_panel(pictures[0], pictures[-1]))
    size = size_of(pictures[0])
    return {"id": view.sample.id, "size": size, "is_part": size != view.size, "panels": panels}


def _title_of(level: Cause) -> str:
    return level.variant.condition.words if isinstance(level.variant, Conditioned) else f"ε = {level.level:g}"


def _caption(outcomes: dict[str, Boxes]) -> str:
    """Count the objects and false alarms of the whole image in words."""
    found = len(outcomes["found"])
    alarms = len(outcomes["false-alarm"])
    noun = "false alarm" if alarms == 1 else "false alarms"
    return f"finds {found:,} of {found + len(outcomes['missed']):,}; {alarms:,} {noun}"


def _panel(title: str, caption: str, pixels: Array, kind: str, boxes: list[dict[str, Any]]) -> dict[str, Any]:
    return {"title": title, "caption": caption, "type": kind, "image": encoded(pixels, kind), "boxes": boxes}


def _change_panel(clean: Array, attacked: Array) -> dict[str, Any]:
    """Show what an attack added, stretched over all the grey levels."""
    change = attacked.astype(np.int16) - clean
    largest = int(np.abs(change).max())
    magnified = (128 + 127 / max(largest, 1) * change).astype(np.uint8)
    return _panel("the change, magnified", f"at most {largest} of 255", magnified, "jpeg", [])


def _window_of_most_loss(size: Size, clean: Boxes, changed: Sequence[Boxes]) -> Window:
    """Choose the part of an image in which most of the objects found when `clean` are no longer found.

    The window is three times as wide as a usual object, within limits, and is centred on one of them.
    """
    usual_side = np.median(clean.sides.max(1)) if len(clean) else 0
    width = np.clip(3 * usual_side, _MIN_WIDTH, _MAX_WIDTH)
    sides = np.minimum([width, width * 3 / 4], size).astype(int)
    centres = _centres(clean)[:: len(clean) // _MAX_CENTRES + 1] if len(clean) else np.array([size]) / 2
    corners = (centres - sides / 2).clip(0, np.subtract(size, sides)).astype(int)

    def count_in_each(boxes: Boxes) -> Array:
        offsets = _centres(boxes)[None] - corners[:, None]
        return ((offsets >= 0) & (offsets < sides)).all(2).sum(1)

    lost = len(changed) * count_in_each(clean) - sum(map(count_in_each, changed))
    left, top = corners[lost.argmax()].tolist()
    return left, top, left + int(sides[0]), top + int(sides[1])


def _centres(boxes: Boxes) -> Array:
    return (boxes.xyxy[:, :2] + boxes.xyxy[:, 2:]) / 2


def under_each(experiment: Experiment, results: Sequence[CellResult], target: Model) -> list[dict[str, Any]]:
    """Make a study's panels: one image with a target's detections, clean and then under each attack."""
    view, window = _busy_view(experiment, target)
    variants: list[ImageVariant] = [CLEAN, *(result.cell for result in results)]
    panels = []
    for variant in variants:
        pixels = view.pixels(variant, window)
        detections = {target.name: view.outlines(view.detections(variant), window)}
        image = encoded(pixels, "jpeg")
        panels.append({"label": variant.label, "size": size_of(pixels), "image": image, "detections": detections})
    return panels


def surfaces(experiment: Experiment, results: Sequence[CellResult], target: Model) -> dict[str, list[list[float]]]:
    """Give each attack's change of one image in grey levels, averaged over the channels and reduced to 50×50."""
    view, window = _busy_view(experiment, target)
    clean = view.pixels(CLEAN, window).astype(np.float64)
    heights = {}
    for result in results:
        change = (view.pixels(result.cell, window) - clean).mean(2)
        reduced = cv2.resize(change, (_SURFACE_SIDE, _SURFACE_SIDE), interpolation=cv2.INTER_AREA)
        heights[result.cell.label] = reduced.round(2).tolist()
    return heights


def _busy_view(experiment: Experiment, target: Model) -> tuple[View, Window]:
    """Choose an image in which a target finds a dozen objects, or as many as it can, and its busiest window."""
    found = np.minimum(experiment.clean([target])[target.name].found, 12)
    view = View(experiment, experiment.dataset.samples[int(found.argmax())], target)
    objects = view.scaled(view.sample.boxes)
    windows = [tile.window for tile in tiles(view.size, _STUDY_SIDE)]
    return view, max(windows, key=lambda window: len(objects.cropped(window)))
