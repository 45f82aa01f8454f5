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
_STRIP = 256


def psnr(clean: Array, attacked: Array) -> float:
    """In decibels; infinite for equal images."""
    return decibels(cv2.norm(clean, attacked, cv2.NORM_L2SQR) / clean.size)


def decibels(squared_error: float) -> float:
    return 10 * math.log10(255**2 / squared_error) if squared_error else math.inf


def ssim(clean: Array, attacked: Array) -> float:
    """As scikit-image's default: 7×7 uniform windows and sample covariance, averaged over channels."""
    if min(clean.shape[:2]) < WINDOW:
        return math.nan
    strips = (np.s_[top : top + _STRIP + WINDOW - 1] for top in range(0, len(clean) - WINDOW + 1, _STRIP))
    pairs = ((clean[rows].astype(np.float32), attacked[rows].astype(np.float32)) for rows in strips)
    total = sum(similarities(*pair, _window_means).sum(dtype=np.float64) for pair in pairs)
    return float(total) / ((clean.shape[0] - WINDOW + 1) * (clean.shape[1] - WINDOW + 1) * clean.shape[2])


def _window_means(values: Array) -> Array:
    return cv2.blur(values, (WINDOW, WINDOW))[WINDOW // 2 : -(WINDOW // 2), WINDOW // 2 : -(WINDOW // 2)]


def similarities(x: Any, y: Any, mean: Callable[[Any], Any]) -> Any:
    """The SSIM of each window, of arrays or of tensors, whose windows `mean` averages."""
    mean_x = mean(x)
    mean_y = mean(y)
    products = 2 * mean_x * mean_y
    squares = mean_x * mean_x + mean_y * mean_y
    unbiased = WINDOW**2 / (WINDOW**2 - 1)
    covariance = unbiased * (2 * mean(x * y) - products)
    variances = unbiased * (mean(x * x + y * y) - squares)
    return (products + _C1) * (covariance + _C2) / ((squares + _C1) * (variances + _C2))
