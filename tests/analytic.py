"""A detector with a closed form, and scenes for it, so that the audit's logic is tested in milliseconds.

Each cell of 16 px holds a square that is `contrast` grey levels redder or greener than blue, or nothing. The detector
answers with a cell's mean contrast. An attack lowers an object's by 2ε and raises an empty cell's by 2ε, so the mAP is
whole while 4ε is under the contrast, and collapses past it. A source that looks at half of each cell's `rows` needs
twice the ε.
"""

from dataclasses import replace

import numpy as np
import torch

import advyolo
from advyolo.core.boxes import Boxes
from advyolo.datasets.images.image_file import write_png
from advyolo.datasets.writing import write_description, write_labels

NAMES, SIDE, CELL = ("ship", "car"), 64, 16


class Squares(torch.nn.Module):
    def __init__(self, threshold=10.0, channels=(0, 1), gain=0.5, rows=CELL):
        super().__init__()
        self.threshold, self.channels, self.gain, self.rows = threshold, list(channels), gain, rows

    def forward(self, images):
        means = torch.nn.functional.avg_pool2d(images * 255, (self.rows, CELL), CELL)
        logits = self.gain * (means[:, self.channels] - means[:, 2:] - self.threshold)
        corners = CELL * torch.cartesian_prod(*map(torch.arange, means.shape[2:])).flip(1)
        return torch.cat([corners, corners + CELL], 1).expand(len(images), -1, -1), logits.flatten(2).mT


def squares(name="squares", names=NAMES, module=None, **settings):
    return advyolo.from_module(module or Squares(**settings), names, name, SIDE, CELL)


def function(name="function"):
    """The same detector, without gradients."""

    def detect(image):
        (found,) = model.predict([image])
        return found.xyxy, found.scores, found.labels

    model = squares()
    return advyolo.Function(detect, NAMES, name, SIDE)


def scene(index, contrast=17):
    rng = np.random.default_rng(index)
    pixels = np.repeat(rng.integers(80, 120, (SIDE, SIDE, 1)), 3, 2)
    cells = rng.permutation((SIDE // CELL) ** 2)[:4]
    corners, labels = CELL * np.stack(divmod(cells, SIDE // CELL), 1), np.arange(4) % 2
    for (left, top), label in zip(corners, labels, strict=True):
        pixels[top : top + CELL, left : left + CELL, label] += contrast
    return pixels.astype(np.uint8), Boxes.of(np.hstack([corners, corners + CELL]), labels)


def dataset(folder, count=30, contrast=17):
    for index in range(count):
        pixels, boxes = scene(index, contrast)
        write_png(folder / "images" / f"{index}.png", pixels)
        write_labels(folder / "labels" / f"{index}.txt", boxes, (SIDE, SIDE), NAMES)
    write_description(folder, NAMES)
    return folder


def _reverse(probe):
    return (torch.where(probe.clean().candidates.logits > 0, -2, 1) * probe.output.candidates.logits).sum()


# The best transfer attack on it, from a source that sees half of each cell.
HALF = {
    "conditions": False,
    "source": squares("half", rows=CELL // 2, threshold=8),
    "attack": replace(advyolo.preset("i-fgsm", steps=1), name="reverse", objective=_reverse),
}
