"""Weather and sensors. Each takes RGB pixels of uint8, a value in its physical unit, and the image's random numbers."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import cv2
import numpy as np

from advyolo.core.boxes import Array
from advyolo.core.pixels import fitted, resize, size_of, through_jpeg

_AIRLIGHT = np.array([222, 228, 235])
_CLOUD_WHITE, _CLOUD_SIDE, _CLOUD_OCTAVES = 245, 256, 5  # the widest billows are about that many pixels
_FULL_WELL, _READ_NOISE = 10_000, 5  # electrons
_GAMMA = 2.2
_STRIP_PIXELS = 1 << 22


def haze(pixels: Array, transmission: float, _: np.random.Generator) -> Array:
    """The scattering model: what gets through of the ground, and airlight for the rest."""
    table = np.arange(256)[:, None] * transmission + _AIRLIGHT * (1 - transmission)
    return cv2.LUT(pixels, table.round().astype(np.uint8)[None])


def cloud(pixels: Array, opacity: float, rng: np.random.Generator) -> Array:
    """A white veil of fractal thickness, with this mean opacity."""
    width, height = size_of(pixels)
    coarse = (-(-width // 8), -(-height // 8))
    cells = np.ceil(np.array([height, width]) / _CLOUD_SIDE).astype(int)
    field = sum(
        cv2.resize(rng.standard_normal(cells * 2**octave + 1, np.float32), coarse, interpolation=cv2.INTER_CUBIC)
        / 2**octave
        for octave in range(_CLOUD_OCTAVES)
    )
    thickness = np.exp(0.6 * (field - np.mean(field)) / max(np.std(field), 1e-6))
    depths = np.linspace(0, 3, 61)  # optical depth, sought so that the mean opacity is the one asked for
    depth = np.interp(opacity, [1 - np.exp(-each * thickness).mean() for each in depths], depths)
    veil = resize((255 - 255 * np.exp(-depth * thickness)).round().astype(np.uint8), (width, height))
    result = pixels.copy()
    for rows in _strips(pixels):
        share = veil[rows].astype(np.float32) / 255
        cv2.blendLinear(pixels[rows], np.full_like(pixels[rows], _CLOUD_WHITE), 1 - share, share, result[rows])
    return result


def blur(pixels: Array, sigma: float, _: np.random.Generator) -> Array:
    return cv2.GaussianBlur(pixels, (0, 0), sigma)


def resolution(pixels: Array, factor: float, _: np.random.Generator) -> Array:
    """Each sample covers `factor` times the ground across, and the result is enlarged again."""
    size = size_of(pixels)
    return resize(cv2.resize(pixels, fitted(size, max(size) / factor), interpolation=cv2.INTER_AREA), size)


def low_light(pixels: Array, stops: float, rng: np.random.Generator) -> Array:
    """Fewer photons, with the shot noise and the read noise that the image does not already hold."""
    light = 2.0**-stops
    result = np.empty_like(pixels)
    electrons = (_FULL_WELL * light * (np.arange(256) / 255) ** _GAMMA).astype(np.float32)
    spread = np.sqrt(electrons * (1 - light) + _READ_NOISE**2 * (1 - light**2), dtype=np.float32)
    for rows in _strips(pixels):
        noise = rng.standard_normal(pixels[rows].shape, np.float32) * cv2.LUT(pixels[rows], spread)
        linear = (cv2.LUT(pixels[rows], electrons) + noise).clip(0) / _FULL_WELL
        result[rows] = cv2.convertScaleAbs(cv2.pow(linear, 1 / _GAMMA), alpha=255)
    return result


def jpeg(pixels: Array, quality: float, _: np.random.Generator) -> Array:
    return through_jpeg(pixels, round(quality))


def _strips(pixels: Array) -> Iterator[slice]:
    """So that a scene is never held as floats."""
    rows = math.ceil(_STRIP_PIXELS / pixels.shape[1])
    return (slice(top, top + rows) for top in range(0, len(pixels), rows))


class Kind(NamedTuple):
    """`values` are those of levels 0 to 3, and `unit` is a template for one."""

    apply: Callable[[Array, float, np.random.Generator], Array]
    unit: str
    values: tuple[float, ...]


KINDS = {
    "haze": Kind(haze, "transmission {}", (1, 0.8, 0.6, 0.4)),
    "cloud": Kind(cloud, "mean opacity {}", (0, 0.15, 0.3, 0.45)),
    "blur": Kind(blur, "σ = {} px", (0, 1, 2, 3)),
    "resolution": Kind(resolution, "{}× the ground sample distance", (1, 2, 3, 4)),
    "low-light": Kind(low_light, "{} stops darker", (0, 2, 4, 6)),
    "jpeg": Kind(jpeg, "quality {}", (100, 50, 25, 10)),
}
