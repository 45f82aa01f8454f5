"""Images that another tool attacked: finding each one, and measuring how far it really moved."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2

from advyolo.core.errors import require
from advyolo.core.files import PathLike, existing
from advyolo.core.pixels import resize
from advyolo.core.progress import track
from advyolo.datasets.dataset import Sample
from advyolo.datasets.discovery import folders
from advyolo.datasets.images.image_file import ImageFile
from advyolo.detectors.handles import Model
from advyolo.engine.experiment import Experiment
from advyolo.engine.setup import Setup
from advyolo.engine.store.ledger import finite_mean
from advyolo.engine.variants import Supplied
from advyolo.metrics.quality import psnr, ssim
from advyolo.metrics.rates import Estimate
from advyolo.results.measures import CellRecord, rate_fields


@dataclass(frozen=True)
class ExternalImages:
    """`eps` is the largest change of any pixel."""

    images: Supplied
    eps: int
    psnr: float | None
    ssim: float | None

    def record(self, experiment: Experiment, targets: Sequence[Model]) -> tuple[CellRecord, dict[str, Estimate]]:
        """With each target's ASR. What that attacker knew is unknown, so it counts only on the top rung."""
        clean = experiment.clean(targets)
        (scores,) = experiment.scores([self.images], targets)
        asr = {name: score.map.lost_from(clean[name].map) for name, score in scores.items()}
        return CellRecord(
            id=experiment.id_of(self.images),
            name=self.images.label,
            eps=self.eps,
            psnr=self.psnr,
            ssim=self.ssim,
            **dict.fromkeys(("steps", "seconds_per_image", "version", "mu", "seed", "folder")),  # type: ignore[arg-type]
            **rate_fields(asr, [target.name for target in targets if not target.defence]),
            sources=[],
            white_box=[],
            knows=dict.fromkeys(asr, "weights"),
            reconstruction=False,
            control=False,
            supplied=True,
            scores={name: score.record() for name, score in scores.items()},
        ), asr


def measured(given: PathLike, setup: Setup) -> ExternalImages:
    folder = existing(given)
    by_stem = defaultdict(list)
    for path in folders.images(folder):
        by_stem[path.stem.lower()].append(path.absolute())
    files = []
    changes = []
    for sample in track(setup.dataset.samples, f"measuring {folder}", len(setup.dataset)):
        image = ImageFile.open(_file_of(sample, by_stem, folder))
        sizes = dict.fromkeys([sample.image.size, setup.framing.size(sample)])
        require(
            image.size in sizes,
            f"{image.path}: is {image.size[0]}×{image.size[1]} px, but its clean image is "
            f"{' or '.join(f'{w}×{h}' for w, h in sizes)}, so its ε cannot be measured; give as --data the images "
            "that were attacked",
        )
        clean = resize(sample.image.read(), image.size)
        attacked = image.read()
        files.append((sample.id, str(image.path), image.digest()))
        changes.append((cv2.norm(clean, attacked, cv2.NORM_INF), psnr(clean, attacked), ssim(clean, attacked)))
    most, *quality = zip(*changes, strict=True)
    require(max(most), f"{folder}: its images are the clean ones")
    name = folder.resolve().parent.name if folder.name == "images" else folder.resolve().name
    return ExternalImages(Supplied(f"from {name}", tuple(files)), int(max(most)), *map(finite_mean, quality))


def _file_of(sample: Sample, by_stem: dict[str, list[Path]], folder: Path) -> Path:
    fitting = by_stem.get(sample.id.lower()) or by_stem.get(sample.image.path.stem.lower(), [])
    alike = [path for path in fitting if path.parent.name == sample.image.path.parent.name]
    require(fitting, f"{folder}: has no image named {sample.id}; choose the same images with --split and --limit")
    require(
        len(found := alike or fitting) == 1,
        f"{folder}: both {' and '.join(map(str, fitting[:2]))} could be {sample.id}",
    )
    return found[0]
