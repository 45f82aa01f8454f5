"""Physical models of weather and sensors, with their units and levels, and those that each sensor meets by default.

Each model takes pixels of uint8, either RGB [H, W, 3] or grey [H, W], a value in its physical unit, and the random
numbers for this image. It returns new pixels of the same shape, in which nothing has moved.
"""

import math
from collections.abc import Callable, Iterator
from statistics import NormalDist
from typing import NamedTuple

import cv2
import numpy as np

from advyolo.core.boxes import Array
from advyolo.core.pixels import fitted, resize, size_of, through_jpeg

LEVELS = (1, 2, 3)
MAX_LEVEL = LEVELS[-1]
_AIRLIGHT = np.array([222, 228, 235])
_CLOUD_WHITE = 245
_WIDEST_BILLOW = 256  # pixels
_CLOUD_OCTAVES = 5
_FULL_WELL = 10_000  # electrons
_READ_NOISE = 5  # electrons
_GAMMA = 2.2
_NORMAL_QUANTILES = np.array([NormalDist().inv_cdf((index + 0.5) / 256) for index in range(256)])
_BAND_PIXELS = 1 << 20


def haze(pixels: Array, transmission: float, _: np.random.Generator) -> Array:
    """Let the share `transmission` of the ground's light through, and make up the rest with airlight."""
    airlight = _AIRLIGHT if pixels.ndim == 3 else _AIRLIGHT.mean()
    table = np.arange(256)[:, None] * transmission + airlight * (1 - transmission)
    return cv2.LUT(pixels, table.round().astype(np.uint8)[None])


def cloud(pixels: Array, opacity: float, rng: np.random.Generator) -> Array:
    """Lay a white veil of fractal thickness over the image, with this mean opacity."""
    thickness = _cloud_thickness(pixels, rng)
    # Opacity is 1 - exp(-depth × thickness). Seek the optical depth at which its mean is the one asked for.
    depths = np.linspace(0, 3, 61)
    mean_opacities = [1 - np.exp(-depth * thickness).mean() for depth in depths]
    depth = np.interp(opacity, mean_opacities, depths)
    coarse_veil = (255 - 255 * np.exp(-depth * thickness)).round().astype(np.uint8)
    veil = resize(coarse_veil, size_of(pixels))
    result = pixels.copy()
    for rows in _bands(pixels):
        share = veil[rows].astype(np.float32) / 255
        white = np.full_like(pixels[rows], _CLOUD_WHITE)
        cv2.blendLinear(pixels[rows], white, 1 - share, share, result[rows])
    return result


def _cloud_thickness(pixels: Array, rng: np.random.Generator) -> Array:
    """Draw a log-normal fractal field that covers the image, at an eighth of its resolution."""
    width, height = size_of(pixels)
    coarse_size = (math.ceil(width / 8), math.ceil(height / 8))
    billows = np.ceil(np.array([height, width]) / _WIDEST_BILLOW).astype(int)
    field = np.zeros(coarse_size[::-1], np.float32)
    for octave in range(_CLOUD_OCTAVES):
        noise = rng.standard_normal(billows * 2**octave + 1, np.float32)
        field += cv2.resize(noise, coarse_size, interpolation=cv2.INTER_CUBIC) / 2**octave
    return np.exp(0.6 * (field - field.mean()) / max(field.std(), 1e-6))


def blur(pixels: Array, sigma: float, _: np.random.Generator) -> Array:
    """Defocus the image with a Gaussian whose standard deviation is `sigma` pixels."""
    return cv2.GaussianBlur(pixels, (0, 0), sigma)


def motion_blur(pixels: Array, length: float, rng: np.random.Generator) -> Array:
    """Smear the image evenly along a straight path of `length` pixels, in a random direction."""
    angle = rng.uniform(0, math.pi)
    path = ((np.arange(256) + 0.5) / 256 - 0.5) * length  # centred, so that objects stay in their boxes
    reach = math.ceil(length / 2)
    offsets = np.arange(-reach, reach + 1)[:, None]
    # Each point of the path is shared bilinearly among the four pixels around it.
    across = (1 - np.abs(offsets - path * math.cos(angle))).clip(0)
    down = (1 - np.abs(offsets - path * math.sin(angle))).clip(0)
    kernel = down @ across.T / len(path)
    return cv2.filter2D(pixels, -1, kernel.astype(np.float32))


def resolution(pixels: Array, factor: float, _: np.random.Generator) -> Array:
    """Average the image down until a sample covers `factor` times the ground across, and enlarge it again."""
    size = size_of(pixels)
    coarse = cv2.resize(pixels, fitted(size, max(size) / factor), interpolation=cv2.INTER_AREA)
    return resize(coarse, size)


def low_light(pixels: Array, stops: float, rng: np.random.Generator) -> Array:
    """Halve the light `stops` times, and add the shot noise and read noise that the image does not already hold."""
    light = 2.0**-stops
    electrons = _FULL_WELL * light * (np.arange(256)[:, None] / 255) ** _GAMMA
    spread = np.sqrt(electrons * (1 - light) + _READ_NOISE**2 * (1 - light**2))
    # A table of each grey level under 256 equally likely amounts of noise is far quicker than arithmetic on each pixel.
    noisy = (electrons + spread * _NORMAL_QUANTILES).clip(0, _FULL_WELL)
    table = (255 * (noisy / _FULL_WELL) ** (1 / _GAMMA)).round().astype(np.uint8)
    result = np.empty_like(pixels)
    for rows in _bands(pixels):
        draws = rng.integers(256, size=pixels[rows].shape, dtype=np.uint8)
        result[rows] = table.take(pixels[rows].astype(np.uint16) * 256 + draws)
    return result


def speckle(pixels: Array, contrast: float, rng: np.random.Generator) -> Array:
    """Add a radar's speckle, taking the pixels as amplitudes.

    Intensity is multiplied by gamma noise of mean 1 and standard deviation `contrast`, as with 1 / contrast² looks.
    """
    looks = max(contrast, 1e-6) ** -2
    result = np.empty_like(pixels)
    for rows in _bands(pixels):
        gain = np.sqrt(rng.standard_gamma(looks, pixels[rows].shape[:2], np.float32) / looks)
        if pixels.ndim == 3:
            gain = cv2.cvtColor(gain, cv2.COLOR_GRAY2RGB)
        result[rows] = cv2.multiply(pixels[rows], gain, dtype=cv2.CV_8U)
    return result


def stripes(pixels: Array, sigma: float, rng: np.random.Generator) -> Array:
    """Give each column its own offset, of `sigma` grey levels, as a thermal array that is out of calibration does."""
    offsets = np.rint(rng.normal(0, sigma, pixels.shape[1])).astype(np.int16)
    if pixels.ndim == 3:
        offsets = offsets[:, None].repeat(3, axis=1)
    result = np.empty_like(pixels)
    for rows in _bands(pixels):
        result[rows] = (pixels[rows] + offsets).clip(0, 255)
    return result


def jpeg(pixels: Array, quality: float, _: np.random.Generator) -> Array:
    """Compress the image as a JPEG of this quality, and decode it again."""
    if pixels.ndim == 3:
        return through_jpeg(pixels, round(quality))
    compressed = through_jpeg(cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB), round(quality))
    return cv2.cvtColor(compressed, cv2.COLOR_RGB2GRAY)


def _bands(pixels: Array) -> Iterator[slice]:
    """Cut the rows into bands, so that a large scene is never held whole as floats."""
    rows = math.ceil(_BAND_PIXELS / pixels.shape[1])
    return (slice(top, top + rows) for top in range(0, len(pixels), rows))


class Kind(NamedTuple):
    """A physical model. `values` are those of levels 0 to 3, and `unit` is a template that puts one into words."""

    apply: Callable[[Array, float, np.random.Generator], Array]
    unit: str
    values: tuple[float, ...]

    def value_at(self, level: float) -> float:
        """Give the physical value of a level, interpolated between the whole levels."""
        return float(np.interp(level, range(MAX_LEVEL + 1), self.values))

    def words_at(self, level: float) -> str:
        """Put a level into physical words, such as `σ = 2 px`."""
        return self.unit.format(f"{self.value_at(level):.3g}")


KINDS = {
    "haze": Kind(haze, "transmission {}", (1, 0.8, 0.6, 0.4)),
    "cloud": Kind(cloud, "mean opacity {}", (0, 0.15, 0.3, 0.45)),
    "blur": Kind(blur, "σ = {} px", (0, 1, 2, 3)),
    "motion-blur": Kind(motion_blur, "{} px of motion", (0, 4, 8, 12)),
    "resolution": Kind(resolution, "{}× the ground sample distance", (1, 2, 3, 4)),
    "low-light": Kind(low_light, "{} stops darker", (0, 2, 4, 6)),
    "speckle": Kind(speckle, "contrast {}", (0, 0.25, 0.5, 1)),
    "stripes": Kind(stripes, "σ = {} grey levels", (0, 4, 8, 16)),
    "jpeg": Kind(jpeg, "quality {}", (100, 50, 25, 10)),
}

SENSORS = {
    "optical": ("haze", "cloud", "blur", "resolution", "low-light", "jpeg"),
    "thermal": ("haze", "blur", "motion-blur", "resolution", "stripes"),
    "sar": ("speckle", "blur", "resolution", "jpeg"),
}
