"""Views: random, differentiable changes of the image that the source sees. Objects follow the geometry."""

from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch.nn.functional import interpolate

from advyolo.attacks.parts import Batch
from advyolo.attacks.warps import warped
from advyolo.core.boxes import Array, Boxes
from advyolo.core.pixels import GREY
from advyolo.detectors.base import on_device, size_of_batch


def rescaled(batch: Batch, across: float, down: float) -> Batch:
    """Resize the images bilinearly by these factors, and their objects with them."""
    height, width = batch.images.shape[2:]
    size = max(1, round(width * across)), max(1, round(height * down))
    images = interpolate(batch.images, size[::-1], mode="bilinear")
    return batch.showing(images, [objects.resized((width, height), size) for objects in batch.objects])


def _uniform_per_image(batch: Batch, low: float, high: float, channels: int = 1) -> torch.Tensor:
    """Draw one number for each image, or for each of its `channels`, in a shape that broadcasts against the images."""
    draws = np.stack([rng.uniform(low, high, (channels, 1, 1)) for rng in batch.rngs])
    return on_device(draws.astype(np.float32), batch.images)


@dataclass(frozen=True)
class Flip:
    """A left-right mirror."""

    def __call__(self, batch: Batch) -> Batch:
        """Mirror the images and their objects."""
        mirror = [[-1, 0, batch.images.shape[3]], [0, 1, 0]]
        return batch.showing(batch.images.flip(3), [objects.transformed(mirror) for objects in batch.objects])


@dataclass(frozen=True)
class Recolour:
    """A random gain on each channel, and a random saturation."""

    gain: float = 0.2
    saturation: float = 0.5

    def __call__(self, batch: Batch) -> Batch:
        """Recolour each image by its own draw."""
        saturation = _uniform_per_image(batch, 1 - self.saturation, 1 + self.saturation)
        gains = _uniform_per_image(batch, 1 - self.gain, 1 + self.gain, channels=3)
        grey = batch.images.mean(1, keepdim=True)
        images = torch.lerp(grey, batch.images, saturation) * gains
        return batch.showing(images.clamp(0, 255))


@dataclass(frozen=True)
class Illuminate:
    """A random brightness and contrast."""

    amount: float = 0.3

    def __call__(self, batch: Batch) -> Batch:
        """Multiply each image by a random gain, and add a random offset of up to `amount` times 64 grey levels."""
        gain = _uniform_per_image(batch, 1 - self.amount, 1 + self.amount)
        offset = _uniform_per_image(batch, -1, 1) * self.amount * 64
        return batch.showing((batch.images * gain + offset).clamp(0, 255))


@dataclass(frozen=True)
class Erase:
    """Random erasing of `count` rectangles, each with sides up to `side` of the image's."""

    count: int = 8
    side: float = 0.15

    def __call__(self, batch: Batch) -> Batch:
        """Fill the rectangles with grey."""
        extent = np.array(batch.images.shape[2:])
        erased = np.zeros((len(batch.rngs), 1, *extent), bool)
        for mask, rng in zip(erased, batch.rngs, strict=True):
            rectangles = rng.random((self.count, 4)) * np.concatenate([extent, extent * self.side])
            for top, left, height, width in rectangles.astype(int):
                mask[:, top : top + height, left : left + width] = True
        return batch.showing(batch.images.masked_fill(on_device(erased, batch.images), GREY))


@dataclass(frozen=True)
class GaussianNoise:
    """Noise of `sigma` grey levels."""

    sigma: float = 6.0

    def __call__(self, batch: Batch) -> Batch:
        """Add new noise to each image."""
        channels, height, width = batch.images.shape[1:]
        count = channels * height * width
        # Drawing a million numbers costs a tenth of a step, so each step reads one long draw from a random offset.
        key = (self, count)
        if key not in batch.memory:
            draws = np.random.default_rng(0).standard_normal(2 * count, np.float32)
            batch.memory[key] = on_device(draws, batch.images) * self.sigma
        noise = torch.stack([batch.memory[key].narrow(0, int(rng.integers(count)), count) for rng in batch.rngs])
        noise = noise.view(-1, height, width, channels).permute(0, 3, 1, 2)
        return batch.showing((batch.images + noise).clamp(0, 255))


@dataclass(frozen=True)
class InputDiversity:
    """DI (Xie et al., 2019): enlarge by up to `scale`, pad at random to the largest size, and shrink back."""

    scale: float = 1.1
    probability: float = 0.7

    def __call__(self, batch: Batch) -> Batch:
        """With `probability`, shrink an image to a random place on its canvas, which comes to the same."""
        size = np.array(size_of_batch(batch.images))
        matrices = []
        for rng in batch.rngs:
            share = rng.uniform(1, self.scale) / self.scale if rng.random() < self.probability else 1.0
            matrices.append(_shrinking(np.full(2, share), size, rng))
        return warped(batch, matrices)


@dataclass(frozen=True)
class RotateAndResize:
    """OSFD's geometry: a rotation by up to `degrees`, about a point within `jitter` pixels of an object or the middle.

    With `resize`, DI follows. It enlarges by up to `rho` times a random object's share of the image, and to at most
    `scale`.
    """

    resize: bool
    degrees: float = 7.0
    jitter: float = 10.0
    rho: float = 0.8
    scale: float = 1.1

    def __call__(self, batch: Batch) -> Batch:
        """Warp each image by its own draw."""
        size = np.array(size_of_batch(batch.images))
        matrices = [self._draw(objects, size, rng) for objects, rng in zip(batch.objects, batch.rngs, strict=True)]
        return warped(batch, matrices)

    def _draw(self, objects: Boxes, size: Array, rng: np.random.Generator) -> Array:
        """Draw the 2×3 matrix for one image."""
        centres = np.vstack([objects.xyxy[:, :2] + objects.sides / 2, size / 2])
        centre = rng.choice(centres) + rng.uniform(-self.jitter, self.jitter, 2)
        rotation = cv2.getRotationMatrix2D(centre.tolist(), rng.uniform(-self.degrees, self.degrees), 1)
        if not (self.resize and len(objects)):
            return rotation
        largest = np.minimum(1 + self.rho * rng.choice(objects.sides) / size, self.scale)
        shrinking = _shrinking(rng.uniform(1, largest) / largest, size, rng)
        return shrinking @ np.vstack([rotation, [0, 0, 1]])


def _shrinking(shares: Array, size: Array, rng: np.random.Generator) -> Array:
    """Return the 2×3 matrix that shrinks an image to these shares of its sides, at a random place on its canvas."""
    return np.column_stack([np.diag(shares), rng.random(2) * (1 - shares) * size])
