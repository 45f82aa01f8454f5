"""Matching one image's detections to its labels, by COCO's rules, through faster-coco-eval."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np
from faster_coco_eval import faster_eval_api_cpp as coco

from advyolo.core.boxes import ANY_CLASS, OBJECT, SIZES, Array, Boxes, intersections, overlaps, size_ranges, union_area

THRESHOLDS = np.linspace(0.5, 0.95, 10)
_BITS = 1 << np.arange(len(THRESHOLDS))
_DENSE = 1 << 22  # pairs of a detection and a label; past this, a scene is matched in groups that cannot touch
_DETECTIONS_AT_ONCE = 256
_GROUPS_AT_ONCE = 128
# Where the state of the library's result has the id of each detection's label, and whether the detection is ignored.
_MATCHED_IDS = 0
_IGNORED = 4


@dataclass(frozen=True, slots=True)
class Matches:
    """The result of matching. The first four fields describe the detections, and the rest the objects that count."""

    labels: Array
    scores: Array
    hits: Array  # [detection, size range], with one bit for each IoU threshold
    ignored: Array  # likewise; an ignored detection is neither right nor wrong
    objects: Array  # the label of each
    in_size: Array  # [object, size range]
    finder_scores: Array  # the score of the detection that finds each object at IoU 0.5, or minus infinity

    @property
    def false_scores(self) -> Array:
        """The scores of the detections that match no label at IoU 0.5."""
        excused = (self.hits[:, 0] | self.ignored[:, 0]) & 1
        return self.scores[excused == 0]


def concatenated(images: Sequence[Matches]) -> Matches:
    """Join the matches of several images, in their order."""
    return Matches(*(np.concatenate([getattr(image, field.name) for image in images]) for field in fields(Matches)))


def image_indices(arrays: Sequence[Array]) -> Array:
    """Given one array for each image, say for each row of their concatenation which image it came from."""
    return np.arange(len(arrays), dtype=np.int32).repeat([len(array) for array in arrays])


def match(found: Boxes, truth: Boxes, oriented: bool = False) -> Matches:
    """Match detections to labels of their class, best first, at each IoU threshold and for each size range."""
    found, truth = outside_ignored_regions(found, truth)
    found = replace(found[np.argsort(-found.scores, kind="stable")], pixel_area=truth.pixel_area)
    hits = np.zeros((len(found), len(SIZES)), np.uint16)
    # A detection that matches nothing is ignored in every size range but its own.
    ignored = np.where(size_ranges(found.original_areas), 0, _BITS.sum()).astype(np.uint16)
    finder_scores = np.full(len(truth), -np.inf, np.float32)
    for label in np.unique(truth.labels):
        found_of_class = np.flatnonzero(found.labels == label)
        truth_of_class = np.flatnonzero(truth.labels == label)
        for found_group, truth_group in touching_groups(found[found_of_class], truth[truth_of_class]):
            rows = found_of_class[found_group]
            columns = truth_of_class[truth_group]
            hits[rows], ignored[rows], partners = _match_class(found[rows], truth[columns], oriented)
            has_partner = partners >= 0
            finder_scores[columns[partners[has_partner]]] = found.scores[rows[has_partner]]
    counts = truth.kinds == OBJECT
    return Matches(
        labels=found.labels.astype(np.int16),
        scores=found.scores,
        hits=hits,
        ignored=ignored,
        objects=truth.labels[counts].astype(np.int16),
        in_size=size_ranges(truth.original_areas[counts]),
        finder_scores=finder_scores[counts],
    )


def outside_ignored_regions(found: Boxes, truth: Boxes) -> tuple[Boxes, Boxes]:
    """Drop the detections and labels that lie half inside the regions that cover every class, as VisDrone does."""
    regions = truth[truth.labels == ANY_CLASS]
    truth = truth[truth.labels != ANY_CLASS]
    if not len(regions):
        return found, truth
    return found[~_half_inside(found, regions)], truth[~_half_inside(truth, regions)]


def _half_inside(boxes: Boxes, regions: Boxes) -> Array:
    """Tell for each box whether the regions together cover at least half of it."""
    shared = intersections(boxes, regions)
    half = boxes.areas / 2
    inside = shared.max(1) >= half
    # Regions may overlap one another, so the sum of what they cover is only an upper bound.
    for row in np.flatnonzero(~inside & (shared.sum(1) >= half)):
        left, top, right, bottom = boxes.xyxy[row]
        covering = regions.xyxy[shared[row] > 0].clip([left, top, left, top], [right, bottom, right, bottom])
        inside[row] = union_area(covering) >= half[row]
    return inside


def touching_groups(found: Boxes, truth: Boxes, min_iou: float = 0.5) -> list[tuple[Array, Array]]:
    """Split detections and labels into groups, by index, such that no pair across groups overlaps by `min_iou`.

    Detections that overlap nothing may be left out. This keeps a scene's IoU tables small.
    """
    if not (len(found) and len(truth)):
        return []
    if len(found) * len(truth) <= _DENSE:
        return [(np.arange(len(found)), np.arange(len(truth)))]
    detections, labels = _overlapping_pairs(found, truth, min_iou)
    # Each label starts as a group of its own. The lowest number then spreads over the pairs until nothing changes.
    no_group = len(truth)
    label_groups = np.arange(len(truth))
    while True:
        detection_groups = np.full(len(found), no_group)
        np.minimum.at(detection_groups, detections, label_groups[labels])
        if (detection_groups[detections] == label_groups[labels]).all():
            break
        np.minimum.at(label_groups, labels, detection_groups[detections])
    # Most groups are tiny, so many are put in one bin.
    label_bins = np.unique(label_groups, return_inverse=True)[1] // _GROUPS_AT_ONCE
    detection_bins = np.append(label_bins, -1)[detection_groups]
    return [
        (np.flatnonzero(detection_bins == number), np.flatnonzero(label_bins == number))
        for number in np.unique(label_bins[labels])
    ]


def _overlapping_pairs(found: Boxes, truth: Boxes, min_iou: float) -> Array:
    """List the pairs that overlap by `min_iou`, upright or turned: a row of detections' indices over one of labels'."""
    left_to_right = np.argsort(found.xyxy[:, 0])
    pairs = []
    for start in range(0, len(found), _DETECTIONS_AT_ONCE):
        rows = left_to_right[start : start + _DETECTIONS_AT_ONCE]
        strip = found[rows]
        in_strip = (truth.xyxy[:, 2] > strip.xyxy[:, 0].min()) & (truth.xyxy[:, 0] < strip.xyxy[:, 2].max())
        columns = np.flatnonzero(in_strip)
        close = overlaps(strip, truth[columns]) >= min_iou
        if are_oriented(found, truth):
            close |= overlaps(strip, truth[columns], oriented=True) >= min_iou
        close_rows, close_columns = close.nonzero()
        pairs.append(np.stack([rows[close_rows], columns[close_columns]]))
    return np.concatenate(pairs, 1)


def are_oriented(found: Boxes, truth: Boxes) -> bool:
    """Tell whether to match by rotated IoU, which takes corners on both sides."""
    return found.corners is not None and truth.corners is not None


def _match_class(found: Boxes, truth: Boxes, oriented: bool) -> tuple[Array, Array, Array]:
    """Match the detections of one class, which come best first.

    Gives their `hits` and `ignored` bits, as `Matches` has them, and the index of the object that each finds at
    IoU 0.5, or -1. The library takes our IoU table, so oriented boxes work too.
    """
    table = overlaps(found, truth, oriented).tolist()
    by_size = coco.COCOevalEvaluateImages(
        list(SIZES.values()),
        len(found),
        THRESHOLDS.tolist(),
        [[table]],
        _as_labels(truth),
        _as_found(found),
        [0],
        [0],
        True,
    )
    states = [result.__getstate__() for result in by_size]
    shape = len(SIZES), len(THRESHOLDS), len(found)
    matched_ids = np.array([state[_MATCHED_IDS] for state in states]).reshape(shape)
    ignored = np.array([state[_IGNORED] for state in states], bool).reshape(shape)
    hits = (matched_ids > 0) & ~ignored
    partners = np.where(hits[0, 0], matched_ids[0, 0] - 1, -1)
    return (_BITS @ hits).T, (_BITS @ ignored).T, partners


def _as_labels(truth: Boxes) -> coco.Dataset:
    """Hand labels to the library, with ids from 1. Like a crowd, a difficult object excuses any number of hits."""
    excused = (truth.kinds != OBJECT).astype(int).tolist()
    rows = [
        {"image_id": 0, "category_id": 0, "id": index + 1, "area": area, "iscrowd": flag, "ignore": flag}
        for index, (area, flag) in enumerate(zip(truth.original_areas.tolist(), excused, strict=True))
    ]
    dataset = coco.Dataset()
    dataset.append_batch(rows, False)
    return dataset


def _as_found(found: Boxes) -> coco.Dataset:
    """Hand detections to the library, with scores that fall strictly, so that it keeps their order."""
    rows = [
        {"image_id": 0, "category_id": 0, "id": rank, "area": area, "score": 1 / rank}
        for rank, area in enumerate(found.original_areas.tolist(), 1)
    ]
    dataset = coco.Dataset()
    dataset.append_batch(rows, True)
    return dataset
