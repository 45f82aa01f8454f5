"""Finding what a YOLO or Darknet description points to. Its paths go stale when the dataset moves."""

import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path, PurePosixPath

from advyolo.core.parsing import read_lines
from advyolo.datasets.discovery import folders
from advyolo.datasets.listing import Listing


class Locator:
    """Finds written paths on disk. It lists each folder at most once."""

    def __init__(self) -> None:
        self._spellings = cache(folders.spellings)

    def locate(self, folder: Path, written: str, base: str = "") -> Path | None:
        """Find a path that a file in `folder` gives, relative to `base`: as written, or by ever shorter endings."""
        parts = PurePosixPath(written.strip().replace("\\", "/")).parts
        candidates = ["/".join(parts)]
        if base:
            candidates.insert(0, "/".join((base, *parts)))
        endings = ["/".join(parts[start:]) for start in range(1, len(parts) - 1)]
        if parts[:1] == ("..",) and not base:  # Roboflow writes ../train/images for a folder beside the description
            candidates = endings[:1] + candidates
        if Path(written).is_absolute():
            candidates.insert(0, written)
        found = folders.find(folder, *candidates, *endings, spellings_in=self._spellings)
        return Path(os.path.normpath(found)) if found else None

    def images_at(self, place: Path, split: str, listing: Listing, also_in: Sequence[Path] = ()) -> list[Path]:
        """Return the images in a folder, or those in a list. A listed image that is missing refuses the split.

        A list's paths are tried from its own folder, and then from each of `also_in`.
        """
        if place.is_dir():
            return folders.images(place)
        listing.files.add(place)
        tops = (place.parent, *also_in)
        images = []
        for line in dict.fromkeys(read_lines(place)):
            image = next(filter(None, (self.locate(top, line) for top in tops)), None)
            if image:
                images.append(image)
            else:
                complain = listing.note if line.startswith("#") else listing.refuse  # it may be commented out
                complain(f"{place}: lists {line}, which does not exist", (split,))
        return images
