"""`advyolo.show`: a clean and an attacked image with their boxes, for a notebook."""

from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from advyolo.commands.calling import checked
from advyolo.commands.perturb import as_pixels
from advyolo.core.classes import ClassMap
from advyolo.core.errors import require
from advyolo.core.pixels import fitted, size_of
from advyolo.core.runtime import pick_device
from advyolo.detectors.handles import ModelLike, open_models
from advyolo.metrics.outcomes import CONFIDENCE, OBJECT_OUTCOMES, object_outcomes

_COLOURS = dict(
    zip(OBJECT_OUTCOMES, ("#2bff88", "#ff9a1f", "#35d0ff", "#fff200", "#ff3dbb"), strict=True)
)  # the report's
_SIDE = 640
_MARGIN = 26
_FONT = 13


@checked
def show(
    model: ModelLike, clean: Any, attacked: Any, *, confidence: float = CONFIDENCE, device: str | None = None
) -> Image.Image:
    """Both images side by side, each with the model's boxes, judged against what it finds in the clean one."""
    images = [as_pixels(clean), as_pixels(attacked)]
    where = pick_device(device)
    require(images[0].shape == images[1].shape, "the two images should be of one size")
    detector = open_models([model], where, ClassMap())[0].load(where)
    found = detector.predict(images)
    (width, height) = fitted(size_of(images[0]), _SIDE)
    truth = found[0][found[0].scores >= confidence]
    sheet = Image.new("RGB", (2 * max(width, _SIDE * 3 // 4) + 8, height + _MARGIN), "#222")
    pen = ImageDraw.Draw(sheet)
    for left, title, pixels, boxes in zip((0, sheet.width // 2 + 4), ("clean", "attacked"), images, found, strict=True):
        sheet.paste(Image.fromarray(pixels).resize((width, height)), (left, _MARGIN))
        judged = object_outcomes(boxes, truth, confidence, detector.oriented)
        at = left + 60.0
        pen.text((left + 2, 5), title, "white", font_size=_FONT)
        for fate, colour in _COLOURS.items():
            group = judged.missed if fate == "missed" else judged.detections[judged.outcomes == fate]
            for outline in group.resized(size_of(pixels), (width, height)).polygons + np.array([left, _MARGIN]):
                pen.polygon(outline.ravel().tolist(), outline=colour, width=1 if fate == "invented" else 2)
            pen.text((at, 5), words := f"{len(group)} {fate}  ", colour, font_size=_FONT)
            at += pen.textlength(words, font_size=_FONT)
    return sheet
