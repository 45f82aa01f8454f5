"""PSNR and SSIM of 8-bit images."""

import math
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np

from advyolo.core.boxes import Array

WINDOW = 7
_C1 = (0.01 * 255) ** 2
_C2 = (0.03 * 255) ** 2
_STRIP_ROWS = 256  # a scene is taken in strips, so that it is never held as floats


def psnr(clean: Array, attacked: Array) -> float:
    """Give the peak signal-to-noise ratio in decibels, which is infinite for equal images."""
    return decibels(cv2.norm(clean, attacked, cv2.NORM_L2SQR) / clean.size)


def decibels(squared_error: float) -> float:
    """Turn a mean squared error in grey levels into a PSNR."""
    return 10 * math.log10(255**2 / squared_error) if squared_error else math.inf


def largest_change(clean: Array, attacked: Array) -> int:
    """Give the most grey levels by which any pixel differs."""
    return int(cv2.norm(clean, attacked, cv2.NORM_INF))


def ssim(clean: Array, attacked: Array) -> float:
    """Give the structural similarity as scikit-image does: 7×7 uniform windows, averaged over the channels."""
    height, width, channels = clean.shape
    if min(height, width) < WINDOW:
        return math.nan
    windows_down = height - WINDOW + 1
    windows_across = width - WINDOW + 1
    total = 0.0
    for top in range(0, windows_down, _STRIP_ROWS):
        rows = slice(top, top + _STRIP_ROWS + WINDOW - 1)
        strip = similarities(clean[rows].astype(np.float32), attacked[rows].astype(np.float32), _window_means)
        total += float(strip.sum(dtype=np.float64))
    return total / (windows_down * windows_across * channels)


def _window_means(values: Array) -> Array:
    """Average each window that lies wholly inside the image."""
    margin = WINDOW // 2
    return cv2.blur(values, (WINDOW, WINDOW))[margin:-margin, margin:-margin]


def similarities(x: Any, y: Any, window_means: Callable[[Any], Any]) -> Any:
    """Give the SSIM of each window of two arrays or tensors, with the sample covariance."""
    mean_x = window_means(x)
    mean_y = window_means(y)
    products = 2 * mean_x * mean_y
    squares = mean_x * mean_x + mean_y * mean_y
    unbiased = WINDOW**2 / (WINDOW**2 - 1)
    covariance = unbiased * (2 * window_means(x * y) - products)
    variances = unbiased * (window_means(x * x + y * y) - squares)
    return (products + _C1) * (covariance + _C2) / ((squares + _C1) * (variances + _C2))
