"""The changes that hardening against weather trains on, and others that it is then judged on."""

from dataclasses import dataclass

import cv2
import numpy as np

from advyolo.conditions import Condition, conditions_of, random_condition
from advyolo.conditions.condition import ConditionLike
from advyolo.core.boxes import Array, Boxes

# The shares of the degraded crops that get each of these. A crop may get several.
_CONDITION_SHARE = 0.85
_SECOND_CONDITION_SHARE = 0.1
_TONE_SHARE = 0.15
_NOISE_SHARE = 0.15
_DEAD_PIXEL_SHARE = 0.05
# Kinds that the result may be judged on if training left them out; the most widely met first.
_UNSEEN_KINDS = ("motion-blur", "stripes", "speckle", "jpeg", "low-light", "haze", "cloud", "resolution", "blur")
_UNSEEN_COUNT = 3
_UNSEEN_LEVEL = 2


@dataclass(frozen=True)
class Weather:
    """The conditions to harden against: those `named`, or else the sensor's."""

    sensor: str = "optical"
    named: tuple[ConditionLike, ...] = ()

    @property
    def conditions(self) -> tuple[Condition, ...]:
        """The conditions at the levels at which an audit scores them."""
        return conditions_of(self.named, self.sensor)

    @property
    def unseen(self) -> list[str]:
        """A few conditions of kinds that training never applies, as `--condition` spells them."""
        seen = {kind for condition in self.conditions for kind, _ in condition.parts}
        return [f"{kind}:{_UNSEEN_LEVEL}" for kind in _UNSEEN_KINDS if kind not in seen][:_UNSEEN_COUNT]

    def degrade(self, pixels: Array, objects: Boxes, rng: np.random.Generator) -> Array:
        """Put a crop under a random condition. Some get plain faults too, so that other changes take less as well."""
        is_grey = bool((pixels == pixels[..., :1]).all())
        has_condition = rng.random() < _CONDITION_SHARE
        if has_condition:
            pixels = random_condition(rng, self.sensor, self.named)(pixels, objects, rng)
        if rng.random() < _SECOND_CONDITION_SHARE:
            pixels = random_condition(rng, self.sensor, self.named)(pixels, objects, rng)
        if rng.random() < _TONE_SHARE:
            pixels = _with_other_tones(pixels, rng)
        if rng.random() < _NOISE_SHARE or not has_condition:
            pixels = _with_noise(pixels, rng, in_colour=not is_grey and rng.random() < 0.5)
        if rng.random() < _DEAD_PIXEL_SHARE:
            pixels = _with_dead_pixels(pixels, rng)
        return pixels


def _with_other_tones(pixels: Array, rng: np.random.Generator) -> Array:
    """Change the gamma, the contrast and the brightness."""
    gamma = np.exp(rng.uniform(-0.6, 0.6))
    contrast = np.exp(rng.uniform(-0.8, 0.4))
    middle = rng.uniform(0.35, 0.65)
    tones = (np.linspace(0, 1, 256) ** gamma - 0.5) * contrast + middle
    return cv2.LUT(pixels, (255 * tones.clip(0, 1)).round().astype(np.uint8))


def _with_noise(pixels: Array, rng: np.random.Generator, in_colour: bool) -> Array:
    """Add Gaussian noise of up to 25 grey levels, fine or coarse."""
    noise = rng.standard_normal((*pixels.shape[:2], 3 if in_colour else 1), np.float32)
    if rng.random() < 0.5:
        coarse = cv2.GaussianBlur(noise, (0, 0), rng.uniform(0.4, 1.5)).reshape(noise.shape)
        noise = coarse / (1.5 * coarse.std())  # it hides more than fine noise of the same strength
    return (pixels + noise * rng.uniform(3, 25)).clip(0, 255).round().astype(np.uint8)


def _with_dead_pixels(pixels: Array, rng: np.random.Generator) -> Array:
    """Turn up to 4% of the pixels black or white."""
    share = rng.uniform(0, 0.02)
    draws = rng.random(pixels.shape[:2])
    result = pixels.copy()
    result[draws < share] = 0
    result[draws > 1 - share] = 255
    return result
