"""A folder of images without labels, or one image."""

from pathlib import Path

from advyolo.datasets.choices import Choices
from advyolo.datasets.discovery import folders
from advyolo.datasets.listing import Entry, Listing


def read(root: Path, choices: Choices) -> Listing | None:
    """List the image that `root` is, or all images below it."""
    is_image = root.is_file() and root.suffix.lower() in folders.READ_SUFFIXES
    images = [root] if is_image else folders.images(root)
    return Listing(entries=[Entry(image) for image in images]) if images else None
