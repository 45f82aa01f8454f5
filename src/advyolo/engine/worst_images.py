"""The worst case image by image, over several variants, as AutoAttack takes it."""

from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

from advyolo.engine.compute.task import ImageVariant
from advyolo.engine.scorer import Scorer
from advyolo.engine.scoring import Harm, Score

Measure = Literal["map", "objects"]
ImageNames = Mapping[str, str]  # the name in the journal of each image that a variant offers, by its sample's id

# For each measure, how much of it an image has left. Ties go to the other measure, and then to false detections.
_LEFT_IN_IMAGE: dict[str, Callable[[Harm], tuple[float, ...]]] = {
    "map": lambda harm: (harm.map or 0, harm.found, -harm.false_weight),
    "objects": lambda harm: (harm.found, harm.map or 0, -harm.false_weight),
}


class WorstImages(NamedTuple):
    """The score of the worst images, and the variant that each was taken from, by its sample's id."""

    score: Score
    variants: dict[str, ImageVariant]


def worst_images(scorer: Scorer, offers: Mapping[ImageVariant, ImageNames], by: Measure) -> WorstImages:
    """Take each image from the variant that leaves least of its mAP or of its objects.

    The mAP ranks detections across images, so one variant as a whole may still do more harm than that mix. It is then
    taken instead.
    """
    mix = {}
    for sample in scorer.truth.samples:
        left = {
            variant: _LEFT_IN_IMAGE[by](scorer.harm(sample, names[sample.id]))
            for variant, names in offers.items()
            if sample.id in names
        }
        mix[sample.id] = min(left, key=left.__getitem__)
    choices = [mix]
    if by == "map":
        choices += [dict.fromkeys(mix, variant) for variant, names in offers.items() if mix.keys() <= names.keys()]
    candidates = []
    for choice in choices:
        image_names = {sample_id: offers[variant][sample_id] for sample_id, variant in choice.items()}
        candidates.append(WorstImages(scorer.score(image_names), choice))
    return min(candidates, key=lambda candidate: candidate.score.map.point)
