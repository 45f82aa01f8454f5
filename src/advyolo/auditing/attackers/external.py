"""Images that another tool attacked: finding each one, measuring how far it really moved, and scoring it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2

from advyolo.auditing.attackers.base import Attacker, AttackRun, Brief, Listing
from advyolo.core.errors import require
from advyolo.core.files import PathLike, existing
from advyolo.core.pixels import resize
from advyolo.core.progress import track
from advyolo.datasets.dataset import Sample
from advyolo.datasets.discovery import folders
from advyolo.datasets.images.image_file import ImageFile
from advyolo.engine.cells import Cell
from advyolo.engine.experiment import Experiment
from advyolo.engine.setup import Setup
from advyolo.engine.store.ledger import finite_mean
from advyolo.engine.variants import Supplied
from advyolo.metrics.quality import psnr, ssim
from advyolo.results.audit_result import AttackCell
from advyolo.results.knowledge import Knowledge
from advyolo.results.measures import rate_fields


class _Change(NamedTuple):
    """How far attacked images lie from the clean ones. `eps` is the largest change of any pixel."""

    eps: int
    psnr: float | None
    ssim: float | None


@dataclass(eq=False, kw_only=True)
class External(Attacker):
    """Brings ready `images`. What their maker knew is unknown, so they count only for the attacker who knows most."""

    images: Supplied
    change: _Change

    def budgets(self) -> list[int]:
        """Return the one ε that its images were found to have."""
        return [self.change.eps]

    def cells(self, eps: int) -> list[Cell]:
        """Return none, since its images are already made."""
        return []

    def attack(self, experiment: Experiment, eps: int) -> list[AttackRun]:
        """Score the target on its images."""
        target = self.brief.target
        clean = experiment.clean([target])[target.name]
        score = experiment.scores([self.images], [target])[0][target.name]
        black_box = [] if target.defence else [target.name]
        record = AttackCell(
            id=experiment.id_of(self.images),
            name=self.images.label,
            eps=self.change.eps,
            psnr=self.change.psnr,
            ssim=self.change.ssim,
            **rate_fields({target.name: score.map.lost_from(clean.map)}, black_box),
            scores={target.name: score.record()},
            knows={target.name: self.knows},
            supplied=True,
            control=False,
            reconstruction=False,
            sources=[],
            white_box=[],
            steps=None,
            seconds_per_image=None,
            version=None,
            mu=None,
            seed=None,
            folder=None,
        )
        return [AttackRun(self.images, record, Listing.ATTACKS)]


def recruit(brief: Brief) -> list[Attacker]:
    """Return an attacker for each folder of `--images-from`."""
    attackers: list[Attacker] = []
    for folder in brief.plan.settings.images_from:
        images, change = _measure(folder, brief.setup)
        title = f"the images {images.label}"
        attackers.append(External(brief, Knowledge.WEIGHTS, title, images=images, change=change))
    return attackers


def _measure(given: PathLike, setup: Setup) -> tuple[Supplied, _Change]:
    """Find the attacked file of each scored image in a folder, and measure how far they are from the clean ones."""
    folder = existing(given)
    by_stem = defaultdict(list)
    for path in folders.images(folder):
        by_stem[path.stem.lower()].append(path.absolute())
    files = []
    changes = []
    for sample in track(setup.dataset.samples, f"measuring {folder}", len(setup.dataset)):
        image = ImageFile.open(_file_of(sample, by_stem, folder))
        _check_size(image, sample, setup)
        clean = resize(sample.image.read(), image.size)
        attacked = image.read()
        files.append((sample.id, str(image.path), image.digest()))
        changes.append((cv2.norm(clean, attacked, cv2.NORM_INF), psnr(clean, attacked), ssim(clean, attacked)))
    largest, psnrs, ssims = zip(*changes, strict=True)
    require(max(largest), f"{folder}: its images are the clean ones")
    name = folder.resolve().parent.name if folder.name == "images" else folder.resolve().name
    return Supplied(f"from {name}", tuple(files)), _Change(int(max(largest)), finite_mean(psnrs), finite_mean(ssims))


def _check_size(image: ImageFile, sample: Sample, setup: Setup) -> None:
    """Refuse an attacked image that has neither its clean image's size, nor the size that we shrink that to."""
    sizes = dict.fromkeys([sample.image.size, setup.framing.size(sample)])
    allowed = " or ".join(f"{width}×{height}" for width, height in sizes)
    require(
        image.size in sizes,
        f"{image.path}: is {image.size[0]}×{image.size[1]} px, but its clean image is {allowed}, so its ε cannot be "
        "measured; give as --data the images that were attacked",
    )


def _file_of(sample: Sample, by_stem: Mapping[str, Sequence[Path]], folder: Path) -> Path:
    """Find an image's attacked file by its id or its stem, and among several, by the name of its folder."""
    fitting = by_stem.get(sample.id.lower()) or by_stem.get(sample.image.path.stem.lower(), [])
    require(fitting, f"{folder}: has no image named {sample.id}; choose the same images with --split and --limit")
    in_like_folder = [path for path in fitting if path.parent.name == sample.image.path.parent.name]
    found = in_like_folder or fitting
    require(len(found) == 1, f"{folder}: both {' and '.join(map(str, fitting[:2]))} could be {sample.id}")
    return found[0]
