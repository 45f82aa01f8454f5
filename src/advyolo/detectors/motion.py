"""Finding out how a function from images to images moves pixels, by watching it.

A *motion* is an array [H, W, 2] that gives, for each pixel of the output, the column and the row of the input that it
came from. Positions count from the centre of the first pixel.
"""

import itertools
from collections.abc import Callable

import cv2
import numpy as np
from torch import Tensor
from torch.nn.functional import grid_sample

from advyolo.core.boxes import Array, Size
from advyolo.core.pixels import size_of
from advyolo.detectors.base import on_device, size_of_batch

_NOWHERE = -10.0  # the position of a pixel that comes from outside the image, as padding does
_AMPLITUDE = 100  # grey levels, of the stripes
_FINEST_PERIOD = 12  # pixels; finer stripes would not survive a blur
_PERIOD_RATIO = 4
_THUMBNAIL = 48, 48
_HEAD_START = 0.05  # of correlation, for leaving an image unflipped, since a symmetric one looks the same either way
_AFFINE_POINTS = 1000
_AFFINE_TOLERANCE = 0.35  # pixels
_AFFINE_SHARE = 0.7  # of the points; if so many fit one affine map, the motion is that map


def moved(images: Tensor, motions: Array) -> Tensor:
    """Apply motions [B, H, W, 2] to images [B, C, H, W], differentiably."""
    sides = np.array(size_of_batch(images), np.float32)
    grid = on_device((2 * motions + 1) / sides - 1, images)
    return grid_sample(images, grid, align_corners=False)


def measure_fixed_motion(function: Callable[[Array], Array], size: Size) -> Array:
    """Measure the motion of a function that moves every image alike, however wildly, by showing it stripes.

    The phase of the stripes at a pixel of the output says where it came from. Wide stripes say so roughly, and ever
    finer ones correct that, as in a structured-light scanner.
    """
    coordinates = _coordinates(size)
    motion = np.empty_like(coordinates)
    for axis, length in enumerate(size):
        periods = [_FINEST_PERIOD]
        while periods[0] < 1.25 * length:
            periods.insert(0, periods[0] * _PERIOD_RATIO)
        positions = np.full(size[::-1], length / 2)
        for period in periods:
            frequency = 2 * np.pi / period
            waves = _waves_after(function, coordinates[..., axis] * frequency)
            positions += np.angle(waves * np.exp(-1j * frequency * positions)) / frequency
        motion[..., axis] = np.where(np.abs(waves) > 0.1, positions, _NOWHERE)
    return motion


def _waves_after(function: Callable[[Array], Array], phases: Array) -> Array:
    """Show stripes with these phases in four positions, and return what comes out as a complex wave at each pixel."""
    waves = np.zeros(phases.shape, np.complex64)
    for quarter in range(4):
        stripes = (128 + _AMPLITUDE * np.cos(phases - quarter * np.pi / 2)).round().astype(np.uint8)
        result = function(cv2.cvtColor(stripes, cv2.COLOR_GRAY2RGB))
        waves += cv2.cvtColor(result, cv2.COLOR_RGB2GRAY) * np.complex64(1j**quarter)
    return waves / (2 * _AMPLITUDE)


def estimate_motion(before: Array, after: Array) -> Array:
    """Estimate the motion from one RGB image to another: a flip or a quarter turn, and then a modest, smooth one."""
    size = size_of(before)
    before = cv2.cvtColor(before, cv2.COLOR_RGB2GRAY)
    after = cv2.cvtColor(after, cv2.COLOR_RGB2GRAY)
    pose = _best_pose(before, after)
    posed = cv2.warpAffine(before, pose, size, flags=cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP)

    optical_flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    optical_flow.setFinestScale(0)
    motion = _coordinates(size) + optical_flow.calc(after, posed, None)  # type: ignore[call-overload]
    return cv2.transform(_straightened(motion, after), pose)


def _best_pose(before: Array, after: Array) -> Array:
    """Return the flip or transposition, as a 2×3 map of positions, under which `before` looks most like `after`."""
    height, width = before.shape
    small_before = cv2.resize(before, _THUMBNAIL, interpolation=cv2.INTER_AREA).astype(np.float32)
    small_after = cv2.resize(after, _THUMBNAIL, interpolation=cv2.INTER_AREA).astype(np.float32)
    margin = _THUMBNAIL[0] // 6
    middle = small_after[margin:-margin, margin:-margin]  # which is looked for, so that a shift does no harm

    def likeness(pose: tuple[bool, int, int]) -> float:
        transposed, across, down = pose
        flipped = small_before[::down, ::across]
        posed = np.ascontiguousarray(flipped.T if transposed else flipped)
        correlation = float(cv2.matchTemplate(posed, middle, cv2.TM_CCOEFF_NORMED).max())
        return correlation + _HEAD_START if pose == (False, 1, 1) else correlation

    transpositions = (False, True) if width == height else (False,)
    transposed, across, down = max(itertools.product(transpositions, (1, -1), (1, -1)), key=likeness)
    pose = np.array([[across, 0, width - 1 if across < 0 else 0], [0, down, height - 1 if down < 0 else 0]], float)
    return pose[:, [1, 0, 2]] if transposed else pose


def _straightened(motion: Array, image: Array) -> Array:
    """Replace a motion by an affine one, which is more exact, if that fits where the image has detail to go by."""
    coordinates = _coordinates(size_of(image))
    detail = cv2.cornerMinEigenVal(image, 7).ravel()
    detailed = np.flatnonzero(detail >= np.median(detail))
    points = detailed[:: max(1, len(detailed) // _AFFINE_POINTS)]
    affine, fits = cv2.estimateAffine2D(
        coordinates.reshape(-1, 2)[points], motion.reshape(-1, 2)[points], ransacReprojThreshold=_AFFINE_TOLERANCE
    )
    if affine is None or fits.mean() < _AFFINE_SHARE:
        return motion
    return cv2.transform(coordinates, affine)


def _coordinates(size: Size) -> Array:
    """Return the motion that moves nothing."""
    columns, rows = np.meshgrid(np.arange(size[0], dtype=np.float32), np.arange(size[1], dtype=np.float32))
    return np.dstack([columns, rows])
