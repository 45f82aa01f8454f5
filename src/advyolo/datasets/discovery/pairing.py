"""Which image a label belongs to, where names repeat and folders differ."""

import filecmp
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path

from advyolo.core.errors import InputError, require
from advyolo.datasets.discovery import folders

_PICTURES = {"images", "image", "imgs", "img", "jpegimages", "pngimages", "allimages", "data"}
_MARKS = {"labels", "label", "annotations", "annotation", "ann", "anns", "labeltxt", "geojson", "geojsons", "xml"}
_MASKS = _MARKS | {
    "gt",
    "truth",
    "groundtruth",
    "mask",
    "masks",
    "seg",
    "segmentation",
    "segmentationclass",
    "segmentationobject",
}
_DEEPEST = 6
Rank = tuple[int, int]


@lru_cache(1024)
def likeness(*names: str) -> int:
    """Of a path of folders: 1 if it plainly holds images, -1 if it holds masks, and otherwise 0."""
    said = set(folders.words("/".join(names))) - folders.SPLITS.keys()
    return -1 if said & _MASKS else int(said <= _PICTURES)


def only(files: Sequence[Path], what: str, option: str) -> Path:
    """The one file, or the first of several that are copies."""
    for other in files[1:]:
        if not filecmp.cmp(files[0], other, shallow=False):
            remedy = (
                "keep only one" if other.parent == files[0].parent and option == "--images" else f"choose with {option}"
            )
            raise InputError(f"{files[0]} and {other}: have the same stem, and both could be {what}; {remedy}")
    return files[0]


def by_stem(images: Mapping[Path, Path], labels: Mapping[Path, Path], root: Path) -> dict[Path, list[Path]]:
    """The label files of each image. Both come with the top folder under which they were found.

    They pair by their paths below those. A label whose folder has no like among the images' pairs by its stem alone.
    """

    def best(rivals: list[Path]) -> Path:
        ranks = [likeness(*folders.below(path, root)) for path in rivals] if len(rivals) > 1 else [0]
        return only(
            [path for path, rank in zip(rivals, ranks, strict=True) if rank == max(ranks)], "the image", "--images"
        )

    pictures = _keyed(images)
    marks = _keyed(labels)
    partner = folders.partners(marks, pictures)
    claimed = set(partner.values())
    chosen = {key: best(rivals) if key in claimed else rivals[0] for key, rivals in pictures.items()}
    places = {folders.folded(key.rpartition("/")[0]) for key in pictures}
    found: dict[Path, list[Path]] = {image: [] for image in chosen.values()}
    stems = defaultdict(list)
    for image in found:
        stems[folders.folded(image.stem)].append(image)
    for key, files in marks.items():
        if key in partner:
            found[chosen[partner[key]]] += files
        elif folders.folded(key.rpartition("/")[0]) not in places:
            split = folders.split_named_in(*folders.below(files[0], root))
            alike = stems.get(folders.folded(files[0].stem), [])
            fits = [p for p in alike if not split or folders.split_named_in(*folders.below(p, root)) in (split, None)]
            if fits:
                found[best([path for path in fits if path.stem == files[0].stem] or fits)] += files
    return found


def _keyed(files: Mapping[Path, Path]) -> dict[str, list[Path]]:
    keyed = defaultdict(list)
    for path, top in files.items():
        telling = (name for name in folders.below(path, top) if name.lower() not in _PICTURES | _MARKS)
        keyed["/".join((*telling, path.stem))].append(path)
    return keyed


class Finder:
    """Finds the images that one annotation file names, in or near the folder where it says they are."""

    def __init__(self, root: Path, given: Path | None) -> None:
        self._root = root
        self._given = given
        self._indexed: dict[tuple[Path, int], folders.Tails] = {}

    def find(self, file: Path, names: Iterable[str], split: str | None) -> dict[str, Path]:
        """Names that fit no image are left out."""
        beside = file.absolute().parent
        said = set(folders.words(beside.name)) - folders.SPLITS.keys()
        near = [beside.parent] if said and said <= _MARKS else [beside, *([beside.parent] if said & _MARKS else [])]
        written = {name: name.replace("\\", "/") for name in names}
        found = {}
        for name, path in written.items():
            if path.startswith(("/", "../")) or path[1:3] == ":/":
                for top in (self._given,) if self._given else (beside, *near):
                    if (place := top / path).is_file() and (not self._given or place.is_relative_to(top)):
                        found[name] = place
        depth = min(_DEEPEST, 3 + max((path.count("/") for path in written.values()), default=0))
        tops = [self._given] if self._given else [*near, *([self._root.absolute()] if self._root.is_dir() else [])]
        for top in tops if len(found) < len(written) else ():
            if (top, depth) not in self._indexed:
                self._indexed[top, depth] = folders.Tails(folders.images(top, depth))
            if more := self._among(top, self._indexed[top, depth], file, written.keys() - found.keys(), split):
                found |= more
                break
        return {name: found[name] for name in written if name in found}

    def _among(
        self, top: Path, tails: folders.Tails, file: Path, names: set[str], split: str | None
    ) -> dict[str, Path]:
        """Of folders with the same names, the best: named for the split, plainly of images, or holding the most."""
        options: dict[str, dict[Path, tuple[str, ...]]] = {}
        owners: dict[tuple[int, Path], str] = {}
        for name in sorted(names):
            length, paths = tails.find(name)
            if paths:
                other = owners.setdefault((length, paths[0]), name)
                require(other == name, f"{file}: its images {other} and {name} would both be {paths[0]}")
                options[name] = {path: path.parts[len(top.parts) : -length] for path in paths}
        held = Counter(base for bases in options.values() for base in set(bases.values()))
        ranks = {base: self._rank(base, split) for base in held}
        if any(rank[1] >= 0 for rank in ranks.values()):
            ranks = {base: rank for base, rank in ranks.items() if rank[1] >= 0}
        kinds = set(ranks.values())
        best = {a for a in kinds if not any(b != a and b[0] >= a[0] and b[1] >= a[1] for b in kinds)}
        found = {}
        for name, bases in options.items():
            if fits := {path: held[base] for path, base in bases.items() if ranks.get(base) in best}:
                most = max(fits.values())
                found[name] = only([path for path in fits if fits[path] == most], f"{file.name}'s {name}", "--images")
        return found

    def _rank(self, base: tuple[str, ...], split: str | None) -> Rank:
        if self._given and not base:
            return 3, 1
        named = folders.split_named_in(*base)
        agrees = not (split and named) or ("trainval" in (split, named) and "test" not in (split, named))
        return 2 if split and named == split else int(agrees), likeness(*base)
