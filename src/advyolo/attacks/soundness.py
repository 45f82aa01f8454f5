"""Checks that an attack works on the detector that is scored, before a low figure is believed.

A detector can look robust merely because its gradients mislead (Athalye et al., 2018). These checks hold the gradients
against what the detector really does.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from advyolo.attacks.auto import HIDE
from advyolo.attacks.gradients import LinkedSource
from advyolo.attacks.loop import perturb
from advyolo.attacks.responses import READINGS, Slopes, WatchedImage
from advyolo.core.boxes import Array, Boxes
from advyolo.core.pixels import size_of, tiles
from advyolo.detectors.base import Detector
from advyolo.metrics.outcomes import object_outcomes
from advyolo.settings.groups import CONFIDENCE

GRADIENTS_PREDICT_OUTPUT = "gradients-predict-output"
LARGE_EPS_TAKES_ALL = "large-eps-takes-all"

_MAX_WATCHED = 4  # detections on an image
_SATURATED = 1 - 1e-5  # above this score, float32 cannot show a small change of the logit
_MIN_ALONG_GRADIENT = 0.25  # of the predicted change; docs/attacks.md has what sound and unsound detectors show
_MIN_SLOPE = 1e-5  # less is the rounding of float32
_MAX_UNEXPLAINED = 0.4  # of the variance of the output's slopes
_ROUGHNESS_ALLOWANCE = 3  # roughness adds its own variance to the slopes'; the rest allows for the small sample
_LARGE_BUDGETS = (16, 32, 64)
_LARGE_STEPS = 8
_MAX_SURVIVING = 0.1  # of the objects found on the clean images

_REMEDY = (
    "Make every step from the image to the candidates differentiable, or take it out of the detector and give it as a "
    "--defence, whose backward pass is found for you."
)


def check_attack(
    detector: Detector,
    linked: LinkedSource,
    images: Sequence[Array],
    objects: Sequence[Boxes],
    seed: int = 0,
    confidence: float = CONFIDENCE,
) -> dict[str, str | None]:
    """Test the attack through `linked` against the detector's real output, on a few images that hold objects.

    The objects are labelled with the data's classes. Return for each check None if it passed, or else the cause and
    the remedy. Six images are enough. Of a scene that is attacked in tiles, one tile is taken.
    """
    if not images:
        finding = "The attack could not be tested, for want of an image on which the detector finds an object."
        return {GRADIENTS_PREDICT_OUTPUT: finding, LARGE_EPS_TAKES_ALL: finding}
    images = list(images)
    objects = list(objects)
    side = linked.source.imgsz
    for index, pixels in enumerate(images):
        if max(size_of(pixels)) > max(side, detector.imgsz):
            images[index], objects[index] = _busiest_tile(pixels, objects[index], side)
    linked = linked.with_enough_draws(images[0])
    return {
        GRADIENTS_PREDICT_OUTPUT: _check_gradients(detector, linked, images, seed, confidence),
        LARGE_EPS_TAKES_ALL: _check_large_eps(detector, linked, images, objects, seed, confidence),
    }


def _busiest_tile(pixels: Array, objects: Boxes, side: int) -> tuple[Array, Boxes]:
    """Cut from a scene the tile that holds most of its objects."""
    tile = max(tiles(size_of(pixels), side), key=lambda tile: len(objects.objects.cropped(tile.window)))
    return np.ascontiguousarray(tile.cut(pixels)), objects.cropped(tile.window)


def _check_gradients(
    detector: Detector, linked: LinkedSource, images: Sequence[Array], seed: int, confidence: float
) -> str | None:
    """Guard against gradients that are zero, point elsewhere, or miss a part of what the output depends on."""
    rng = np.random.default_rng(seed)
    watched_images = []
    for pixels in images:
        found = detector.predict([pixels])[0].relabelled(linked.link.to_data)
        watched = found[(found.scores >= confidence) & (found.scores < _SATURATED)][:_MAX_WATCHED]
        if len(watched):
            watched_images.append(WatchedImage(linked, pixels, watched, rng))
    if not watched_images:
        return (
            f"Its gradients could not be tested, since on {len(images)} images no detection scored at least "
            f"{confidence:g} and measurably under 1. Lower --confidence, or take out whatever stretches its logits."
        )

    along_gradient = np.median([image.share_along_gradient(detector) for image in watched_images])
    if not along_gradient >= _MIN_ALONG_GRADIENT:
        return (
            f"A step along its gradient changes its real scores by {max(0, along_gradient):.0%} of what the gradient "
            f"predicts, so the attack is misled. {_REMEDY}"
        )

    slopes = [image.random_slopes() for image in watched_images]
    for reading, name in enumerate(READINGS):
        unexplained = unexplained_share(slopes, reading)
        if unexplained > _MAX_UNEXPLAINED:
            return (
                f"Its gradients miss {unexplained:.0%} of how its {name} respond to small changes of the image, so the "
                f"attack is misled. {_REMEDY}"
            )
    return None


def unexplained_share(slopes: Sequence[Slopes], reading: int) -> float:
    """Return the share of the variance of a reading's real slopes that the gradients do not explain, at any scale.

    A random or rounding detector has slopes that no gradient could explain. Its roughness shows how large they are,
    and that part is not counted.
    """
    predicted, real, roughness = np.array(slopes)[..., reading].swapaxes(0, 1)  # each [images, directions]
    sizes = np.sqrt((real**2).mean(1, keepdims=True))
    responds = sizes[:, 0] > _MIN_SLOPE
    if not responds.any():
        return 0.0
    # Each image counts alike, however strongly it responds.
    predicted, real, roughness = (values[responds] / sizes[responds] for values in (predicted, real, roughness))
    best_scale = max(0, (predicted * real).sum()) / max((predicted**2).sum(), 1e-30)
    residual = ((real - best_scale * predicted) ** 2).mean()
    return float(residual - _ROUGHNESS_ALLOWANCE * (roughness**2).mean())


def _check_large_eps(
    detector: Detector,
    linked: LinkedSource,
    images: Sequence[Array],
    objects: Sequence[Boxes],
    seed: int,
    confidence: float,
) -> str | None:
    """Guard against an attack that stalls: with ever more room, it must hide nearly every object that was found."""

    def count_found(pixels: Array, truth: Boxes) -> int:
        found = detector.predict([pixels])[0].relabelled(linked.link.to_data)
        is_oriented = detector.oriented and truth.corners is not None
        return int((object_outcomes(found, truth, confidence, is_oriented).outcomes == "found").sum())

    standing = np.array(list(map(count_found, images, objects)))
    at_first = standing.sum()
    if not at_first:
        return (
            f"The attack could not be tested, since the detector finds none of the objects on {len(images)} clean "
            "images. Lower --confidence, or check that its classes and boxes fit the labels."
        )
    for eps in _LARGE_BUDGETS:
        attack = replace(HIDE, eps=eps, steps=_LARGE_STEPS)
        for row in np.flatnonzero(standing).tolist():
            (attacked,) = perturb(attack, [linked], [images[row]], [objects[row]], seed)
            standing[row] = min(standing[row], count_found(attacked.pixels, objects[row]))
        if standing.sum() <= _MAX_SURVIVING * at_first:
            return None
    return (
        f"Even at ε = {_LARGE_BUDGETS[-1]} the attack leaves {standing.sum()} of {at_first} objects found, where one "
        f"that works takes nearly all. {_REMEDY}"
    )
