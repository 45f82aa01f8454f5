"""Matching one image's detections to its labels, by COCO's rules, through faster-coco-eval."""

from dataclasses import dataclass, replace

import numpy as np
from faster_coco_eval import faster_eval_api_cpp as coco

from advyolo.core.boxes import ANY_CLASS, OBJECT, SIZES, Array, Boxes, intersections, overlaps, size_ranges, union_area

THRESHOLDS = np.linspace(0.5, 0.95, 10)
_BITS = 1 << np.arange(len(THRESHOLDS))
_DENSE = 1 << 22  # pairs; past this, a scene is matched in groups that cannot touch


@dataclass(frozen=True, slots=True)
class Matches:
    """For each detection and size range, one bit for each IoU threshold: whether it `hits`, or is `ignored`.

    `objects` holds the label of each object that counts, and `in_size` the size ranges that it falls in.
    """

    labels: Array
    scores: Array
    hits: Array
    ignored: Array
    objects: Array
    in_size: Array


def outside_ignored_regions(found: Boxes, truth: Boxes) -> tuple[Boxes, Boxes]:
    """As VisDrone scores: whatever lies half inside the regions that cover every class does not exist."""
    regions = truth[truth.labels == ANY_CLASS]
    truth = truth[truth.labels != ANY_CLASS]
    if not len(regions):
        return found, truth
    return found[~_half_inside(found, regions)], truth[~_half_inside(truth, regions)]


def _half_inside(boxes: Boxes, regions: Boxes) -> Array:
    shared = intersections(boxes, regions)
    half = boxes.areas / 2
    inside = shared.max(1) >= half
    for row in np.flatnonzero(~inside & (shared.sum(1) >= half)):  # regions may overlap one another
        least, most = np.tile(boxes.xyxy[row].reshape(2, 2), 2)
        inside[row] = union_area(regions.xyxy[shared[row] > 0].clip(least, most)) >= half[row]
    return inside


def match(found: Boxes, truth: Boxes, oriented: bool = False) -> Matches:
    found, truth = outside_ignored_regions(found, truth)
    found = replace(found[np.argsort(-found.scores, kind="stable")], pixel_area=truth.pixel_area)
    hits = np.zeros((len(found), len(SIZES)), np.uint16)
    ignored = np.where(size_ranges(found.original_areas), 0, _BITS.sum()).astype(np.uint16)
    for label in np.unique(truth.labels):
        rows = np.flatnonzero(found.labels == label)
        objects = truth[truth.labels == label]
        for part, members in touching_groups(found[rows], objects):
            hits[rows[part]], ignored[rows[part]] = _match_class(found[rows[part]], objects[members], oriented)
    counted = truth[truth.kinds == OBJECT]
    labels = found.labels.astype(np.int16)
    in_size = size_ranges(counted.original_areas)
    return Matches(labels, found.scores, hits, ignored, counted.labels.astype(np.int16), in_size)


def touching_groups(found: Boxes, truth: Boxes, least_iou: float = 0.5) -> list[tuple[Array, Array]]:
    """Groups of detections and labels such that no pair across groups overlaps by `least_iou`.

    Detections that overlap nothing may be left out. This keeps a scene's IoU tables small.
    """
    if not (len(found) and len(truth)):
        return []
    if len(found) * len(truth) <= _DENSE:
        return [(np.arange(len(found)), np.arange(len(truth)))]
    order = np.argsort(found.xyxy[:, 0])
    pairs = []
    for rows in np.array_split(order, -(-len(found) // 256)):
        some = found[rows]
        near = np.flatnonzero((truth.xyxy[:, 2] > some.xyxy[:, 0].min()) & (truth.xyxy[:, 0] < some.xyxy[:, 2].max()))
        close = overlaps(some, truth[near]) >= least_iou
        if found.corners is not None and truth.corners is not None:
            close |= overlaps(some, truth[near], oriented=True) >= least_iou
        pairs.append(np.stack([rows[close.nonzero()[0]], near[close.nonzero()[1]]]))
    detections, labels = np.concatenate(pairs, 1)
    group = np.arange(len(truth))
    while True:  # spread the lowest label index over each connected group
        through = np.full(len(found), len(truth))
        np.minimum.at(through, detections, group[labels])
        if (through[detections] == group[labels]).all():
            break
        np.minimum.at(group, labels, through[detections])
    # Small groups are matched many at a time.
    bins = np.append(np.unique(group, return_inverse=True)[1] // 128, -1)
    return [(np.flatnonzero(bins[through] == at), np.flatnonzero(bins == at)) for at in np.unique(bins[labels])]


def _match_class(found: Boxes, truth: Boxes, oriented: bool) -> Array:
    """The library takes our IoU table, so oriented boxes work too. Like a crowd, a difficult object excuses any hit."""
    objects = coco.Dataset()
    detections = coco.Dataset()
    place = {"image_id": 0, "category_id": 0}
    excused = (truth.kinds != OBJECT).astype(int).tolist()
    objects.append_batch(
        [
            {**place, "id": index, "area": area, "iscrowd": flag, "ignore": flag}
            for index, (area, flag) in enumerate(zip(truth.original_areas.tolist(), excused, strict=True), 1)
        ],
        False,
    )
    detections.append_batch(
        [
            {**place, "id": index, "area": area, "score": 1 / index}
            for index, area in enumerate(found.original_areas.tolist(), 1)
        ],
        True,
    )
    table = overlaps(found, truth, oriented).tolist()
    results = coco.COCOevalEvaluateImages(
        list(SIZES.values()), len(found), THRESHOLDS.tolist(), [[table]], objects, detections, [0], [0], True
    )
    states = [result.__getstate__() for result in results]
    matched, ignored = (
        np.array([s[field] for s in states], bool).reshape(len(SIZES), -1, len(found)) for field in (0, 4)
    )
    return np.einsum("ksti,t->kis", np.stack([matched & ~ignored, ignored]), _BITS)
