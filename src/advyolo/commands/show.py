"""`advyolo.show`: a clean and an attacked image with their boxes, for a notebook."""

from typing import Any

from PIL import Image, ImageDraw

from advyolo.commands.calling import checked
from advyolo.commands.in_memory import as_pixels
from advyolo.core.boxes import Array, Size
from advyolo.core.classes import ClassMap
from advyolo.core.errors import require
from advyolo.core.pixels import fitted, size_of
from advyolo.core.runtime import pick_device
from advyolo.detectors.handles import ModelLike, open_models
from advyolo.metrics.outcomes import ObjectOutcomes, object_outcomes
from advyolo.settings.groups import CONFIDENCE

# The report's colours.
_COLOURS = {
    "found": "#2bff88",
    "mislabelled": "#ff9a1f",
    "displaced": "#35d0ff",
    "missed": "#fff200",
    "invented": "#ff3dbb",
}
_BACKGROUND = "#222"
# All in pixels.
_LONG_SIDE = 640
_MIN_PANEL_WIDTH = 480  # what the legend needs
_GAP = 8
_LEGEND_HEIGHT = 26
_LEGEND_TOP = 5
_TITLE_WIDTH = 60
_FONT_SIZE = 13


@checked
def show(
    model: ModelLike, clean: Any, attacked: Any, *, confidence: float = CONFIDENCE, device: str | None = None
) -> Image.Image:
    """Draw both images side by side, each with the model's boxes, judged against what it finds in the clean one."""
    images = [as_pixels(clean), as_pixels(attacked)]
    require(images[0].shape == images[1].shape, "the two images should be of one size")
    torch_device = pick_device(device)
    (handle,) = open_models([model], torch_device, ClassMap())
    detector = handle.load(torch_device)
    detections = detector.predict(images)
    truth = detections[0][detections[0].scores >= confidence]

    size = fitted(size_of(images[0]), _LONG_SIDE)
    panels = []
    for title, pixels, boxes in zip(("clean", "attacked"), images, detections, strict=True):
        panels.append(_panel(title, pixels, object_outcomes(boxes, truth, confidence, detector.oriented), size))
    left, right = panels
    sheet = Image.new("RGB", (left.width + _GAP + right.width, left.height), _BACKGROUND)
    sheet.paste(left, (0, 0))
    sheet.paste(right, (left.width + _GAP, 0))
    return sheet


def _panel(title: str, pixels: Array, judged: ObjectOutcomes, size: Size) -> Image.Image:
    """Draw one image at `size`, with its boxes coloured by outcome, under a legend that counts them."""
    width, height = size
    panel = Image.new("RGB", (max(width, _MIN_PANEL_WIDTH), _LEGEND_HEIGHT + height), _BACKGROUND)
    panel.paste(Image.fromarray(pixels).resize(size), (0, _LEGEND_HEIGHT))
    pen = ImageDraw.Draw(panel)
    pen.text((2, _LEGEND_TOP), title, "white", font_size=_FONT_SIZE)
    legend_x: float = _TITLE_WIDTH
    for outcome, colour in _COLOURS.items():
        boxes = judged.missed if outcome == "missed" else judged.detections[judged.outcomes == outcome]
        for outline in boxes.resized(size_of(pixels), size).shifted(0, _LEGEND_HEIGHT).polygons:
            pen.polygon(outline.ravel().tolist(), outline=colour, width=1 if outcome == "invented" else 2)
        entry = f"{len(boxes)} {outcome}  "
        pen.text((legend_x, _LEGEND_TOP), entry, colour, font_size=_FONT_SIZE)
        legend_x += pen.textlength(entry, font_size=_FONT_SIZE)
    return panel
