"""A differentiable model of a defence, found by trying the defence out, which serves as its backward pass."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor
from torch.nn.functional import conv2d

from advyolo.core.boxes import Array, Size
from advyolo.detectors.base import as_batch, on_device
from advyolo.detectors.motion import estimate_motion, measure_fixed_motion, moved

_TRIALS = 6
_MIN_SIDE = 32  # pixels; a smaller image has too few to fit a model to
_KERNEL_SIDE = 5
_FITTED_PIXELS = 1000  # of each trial
_NEGLIGIBLE_ERROR = 0.02  # errors are shares of the variance of the defence's output
_SMALL_ERROR = 0.15  # no further motion is looked for
_HOPELESS_ERROR = 0.7  # the identity is taken instead
_CLEARLY_BETTER = 0.75  # a richer model must cut the error to this share


@dataclass(frozen=True)
class LinearModel:
    """A motion of the pixels, and then a small convolution across the channels. With neither, it is the identity.

    The motion is either a `fixed_motion`, or, if the defence `moves_at_random`, estimated from each of its results.
    """

    fixed_motion: Array | None = None
    moves_at_random: bool = False
    kernel: Array | None = None

    @classmethod
    def of(cls, defence: Callable[[Array], Array], size: Size, may_move: bool = True) -> "LinearModel":
        """Return the simplest model that tells well what a defence does to random textures of this size."""
        if min(size) < _MIN_SIDE:
            return cls()
        inputs = [_texture(size, seed) for seed in range(_TRIALS)]
        outputs = list(map(defence, inputs))
        best, best_error = _fitted(cls(), inputs, outputs)
        if may_move and best_error > _SMALL_ERROR:
            for motion in cls(fixed_motion=measure_fixed_motion(defence, size)), cls(moves_at_random=True):
                model, error = _fitted(motion, inputs, outputs)
                if _is_clearly_better(error, best_error):
                    best = model
                    best_error = error
                if best_error <= _SMALL_ERROR:
                    break
        return best if best_error < _HOPELESS_ERROR else cls()

    def __call__(self, images: Tensor, inputs: Sequence[Array], outputs: Sequence[Array]) -> Tensor:
        """Apply the model to images [B, 3, H, W]. `inputs` are those in 8 bits, and `outputs` the defence's results."""
        if self.moves_at_random:
            images = moved(images, np.stack(list(map(estimate_motion, inputs, outputs))))
        elif self.fixed_motion is not None:
            images = moved(images, np.stack([self.fixed_motion] * len(images)))
        if self.kernel is not None:
            images = conv2d(images, on_device(self.kernel, images), padding="same")
        return images


def _fitted(motion: LinearModel, inputs: Sequence[Array], outputs: Sequence[Array]) -> tuple[LinearModel, float]:
    """Return the motion with a kernel, if one does clearly better than a gain on each channel, and its error."""
    after_motion = motion(as_batch(inputs, torch.device("cpu")), inputs, outputs).permute(0, 2, 3, 1).numpy()
    patches, targets = _sample_patches(after_motion, np.stack(outputs))
    variance = max(float((targets**2).sum()), 1e-9)

    centres = patches[..., _KERNEL_SIDE // 2, _KERNEL_SIDE // 2]
    gains = (centres * targets).sum(0).clip(min=0) / (centres**2).sum(0).clip(min=1e-9)
    plain_error = float(((targets - gains * centres) ** 2).sum()) / variance

    features = patches.reshape(len(patches), -1)
    weights = np.linalg.lstsq(features, targets)[0]
    kernel_error = float(((targets - features @ weights) ** 2).sum()) / variance
    if not _is_clearly_better(kernel_error, plain_error):
        return motion, plain_error
    kernel = weights.T.reshape(3, 3, _KERNEL_SIDE, _KERNEL_SIDE).astype(np.float32)
    return replace(motion, kernel=kernel), kernel_error


def _is_clearly_better(error: float, rival_error: float) -> bool:
    return error + _NEGLIGIBLE_ERROR < _CLEARLY_BETTER * (rival_error + _NEGLIGIBLE_ERROR)


def _sample_patches(inputs: Array, outputs: Array) -> tuple[Array, Array]:
    """Pick random pixels [N, 3] of the outputs, with the patches [N, 3, side, side] of the inputs around them.

    Both have their means taken off. The borders are left out, since a defence may fill them with anything.
    """
    count, height, width, _ = inputs.shape
    rng = np.random.default_rng(0)
    images = np.repeat(np.arange(count), _FITTED_PIXELS)
    rows = rng.integers(height // 8, height - height // 8, len(images))
    columns = rng.integers(width // 8, width - width // 8, len(images))
    rim = _KERNEL_SIDE // 2
    windows = sliding_window_view(inputs, (_KERNEL_SIDE, _KERNEL_SIDE), axis=(1, 2))
    patches = windows[images, rows - rim, columns - rim].astype(float)
    targets = outputs[images, rows, columns].astype(float)
    return patches - patches.mean(0), targets - targets.mean(0)


def _texture(size: Size, seed: int) -> Array:
    """Make a random RGB image with detail at several scales, more of it in brightness than in colour."""
    rng = np.random.default_rng(seed)
    texture = np.zeros((size[1], size[0], 3), np.float32)
    for grain in 1, 3, 9:
        shape = size[1] // grain, size[0] // grain
        noise = rng.standard_normal((*shape, 1), np.float32) + 0.5 * rng.standard_normal((*shape, 3), np.float32)
        texture += cv2.resize(noise, size, interpolation=cv2.INTER_CUBIC)
    return (128 + 20 * texture).clip(0, 255).astype(np.uint8)
