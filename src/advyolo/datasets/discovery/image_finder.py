"""Finding the images that an annotation file names, for formats in which one file labels many images."""

from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from advyolo.core.errors import InputError
from advyolo.datasets.discovery import folders, pairing
from advyolo.datasets.discovery.path_index import PathIndex

_SEARCH_DEPTH = 3  # levels of folders, besides those in the written names
_MAX_SEARCH_DEPTH = 6
Base = tuple[str, ...]  # the folders between the top of a search and a written name


class _Evidence(NamedTuple):
    """How well a folder suits an annotation file, in two respects. Higher is better in both."""

    split_fit: int
    image_likeness: int

    def beats(self, other: "_Evidence") -> bool:
        return self != other and self.split_fit >= other.split_fit and self.image_likeness >= other.image_likeness


class ImageFinder:
    """Finds images in the `given` folder, or else near the annotation file, or else anywhere in the dataset."""

    def __init__(self, root: Path, given: Path | None) -> None:
        self._root = root
        self._given = given
        self._indexes: dict[tuple[Path, int], PathIndex] = {}

    def find_all(self, annotation_file: Path, names: Collection[str], split: str | None) -> dict[str, Path]:
        """Return the image of each written name, and refuse the file if one is missing."""
        found = self.find(annotation_file, names, split)
        for name in names:
            if name not in found:
                raise InputError(
                    f"{annotation_file}: its image {name} is not with the others or near it; "
                    "name their folder with --images"
                )
        return found

    def find(self, annotation_file: Path, names: Iterable[str], split: str | None) -> dict[str, Path]:
        """Return the image of each written name that has one, in the order of the names."""
        paths = {name: name.replace("\\", "/") for name in names}
        found = self._at_written_paths(annotation_file, paths)
        missing = paths.keys() - found.keys()
        if missing:
            depth = min(_MAX_SEARCH_DEPTH, _SEARCH_DEPTH + max(path.count("/") for path in paths.values()))
            for top in self._search_folders(annotation_file):
                if more := self._search(top, depth, annotation_file, missing, split):
                    found |= more
                    break
        return {name: found[name] for name in paths if name in found}

    def _at_written_paths(self, annotation_file: Path, paths: dict[str, str]) -> dict[str, Path]:
        """Take the paths that are absolute or lead upwards at their word, where they exist."""
        tops = [self._given] if self._given else [annotation_file.absolute().parent, *_folders_near(annotation_file)]
        found = {}
        for name, path in paths.items():
            if path.startswith(("/", "../")) or path[1:3] == ":/":
                for top in tops:
                    image = top / path
                    if image.is_file() and (not self._given or image.is_relative_to(top)):
                        found[name] = image
        return found

    def _search_folders(self, annotation_file: Path) -> list[Path]:
        """List the folders to search, the likeliest first."""
        if self._given:
            return [self._given]
        tops = _folders_near(annotation_file)
        if self._root.is_dir():
            tops.append(self._root.absolute())
        return tops

    def _search(
        self, top: Path, depth: int, annotation_file: Path, names: set[str], split: str | None
    ) -> dict[str, Path]:
        """Find names below `top`. Where several folders hold one, take the best suited, and then the fullest."""
        candidates = self._candidates(top, depth, annotation_file, names)
        names_held = Counter(base for bases in candidates.values() for base in set(bases.values()))
        best_bases = _unbeaten({base: self._evidence(base, split) for base in names_held})
        found = {}
        for name, bases in candidates.items():
            fullness = {image: names_held[base] for image, base in bases.items() if base in best_bases}
            if fullness:
                highest = max(fullness.values())
                rivals = [image for image, count in fullness.items() if count == highest]
                found[name] = pairing.only(rivals, f"{annotation_file.name}'s {name}", "--images")
        return found

    def _candidates(self, top: Path, depth: int, annotation_file: Path, names: set[str]) -> dict[str, dict[Path, Base]]:
        """Return the images that each name could be, each with the base that the name would be relative to."""
        if (top, depth) not in self._indexes:
            self._indexes[top, depth] = PathIndex(folders.images(top, depth))
        index = self._indexes[top, depth]
        top_length = len(top.parts)
        candidates = {}
        claimed_by: dict[tuple[int, Path], str] = {}
        for name in sorted(names):
            images, shared_parts = index.find(name)
            if images:
                other = claimed_by.setdefault((shared_parts, images[0]), name)
                if other != name:
                    raise InputError(f"{annotation_file}: its images {other} and {name} would both be {images[0]}")
                candidates[name] = {image: image.parts[top_length:-shared_parts] for image in images}
        return candidates

    def _evidence(self, base: Base, split: str | None) -> _Evidence:
        """Rate a folder for an annotation file of this split."""
        if self._given and not base:  # the very folder that the user named
            return _Evidence(split_fit=3, image_likeness=1)
        folder_split = folders.split_named_in(*base)
        if split and folder_split == split:
            split_fit = 2
        elif not split or not folder_split or {split, folder_split} in ({"train", "trainval"}, {"val", "trainval"}):
            split_fit = 1
        else:
            split_fit = 0
        return _Evidence(split_fit, folders.image_likeness(*base))


def _folders_near(annotation_file: Path) -> list[Path]:
    """List where a file's images are likely to be: in its folder, or above it if that is named for labels."""
    folder = annotation_file.absolute().parent
    said = set(folders.words(folder.name)) - folders.SPLITS.keys()
    if not said & folders.LABEL_WORDS:
        return [folder]
    return [folder.parent] if said <= folders.LABEL_WORDS else [folder, folder.parent]


def _unbeaten(evidence: dict[Base, _Evidence]) -> set[Base]:
    """Keep the folders that no other beats. Folders of masks count only if there is nothing else."""
    not_masks = {base: rating for base, rating in evidence.items() if rating.image_likeness >= 0}
    evidence = not_masks or evidence
    ratings = set(evidence.values())
    return {base for base, rating in evidence.items() if not any(other.beats(rating) for other in ratings)}
