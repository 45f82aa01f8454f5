"""A folder of images without labels, or one image."""

from pathlib import Path

from advyolo.datasets.choices import Choices
from advyolo.datasets.discovery import folders
from advyolo.datasets.listing import Entry, Listing


def read(root: Path, choices: Choices) -> Listing | None:
    images = [root] if root.is_file() and root.suffix.lower() in folders.READ_SUFFIXES else folders.images(root)
    return Listing((), [Entry(image) for image in images]) if images else None
