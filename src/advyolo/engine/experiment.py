"""Variants of one dataset's images, scored on targets. Each image of each is computed once, and kept in a journal."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any, Self

from advyolo.core.boxes import Array, Boxes
from advyolo.core.keys import Key
from advyolo.datasets.dataset import Dataset, Sample
from advyolo.datasets.framing import Framing
from advyolo.datasets.scene_tiles import forget_decoded_scenes, share_of_image
from advyolo.detectors.handles import Model
from advyolo.engine import provenance
from advyolo.engine.cells import Cell
from advyolo.engine.compute.task import ImageVariant
from advyolo.engine.compute.timing import ImagePace, Timings
from advyolo.engine.planning import Planner
from advyolo.engine.population import Population
from advyolo.engine.same_model import same_network
from advyolo.engine.scorer import Scorer
from advyolo.engine.scoring import CellResult, Score
from advyolo.engine.setup import Setup
from advyolo.engine.store.cache import Cache
from advyolo.engine.store.image_store import CHANGE, IMAGE, ImageStore
from advyolo.engine.store.journal import Journal, claim
from advyolo.engine.store.ledger import Ledger
from advyolo.engine.variants import CLEAN
from advyolo.engine.worst_images import Measure, WorstImages, worst_images
from advyolo.metrics import rates
from advyolo.metrics.outcomes import check_confidence
from advyolo.settings.groups import CONFIDENCE

_TIMED_IMAGES = 256


class Experiment:
    """Makes variants of the images in `dataset`, and scores targets on them.

    `on` and `for_target` give views of the same experiment, which share its journal. With `keep_images`, each attack's
    images are written as a dataset. Otherwise only their changes are kept.
    """

    def __init__(
        self,
        setup: Setup,
        folder: Path,
        journal: Journal,
        confidence: float = CONFIDENCE,
        resamples: int = rates.RESAMPLES,
        keep_images: bool = False,
    ) -> None:
        self.workers = setup.workers
        self.root = folder
        self.confidence = confidence
        self._cache = Cache(journal, setup, confidence)
        self._resamples = resamples
        self._keep_images = keep_images
        self._count: int | None = None
        self._populations: dict[Framing, Population] = {}
        self._timings = Timings()

    @classmethod
    @contextmanager
    def open(cls, setup: Setup, folder: Path | None, claimed: dict[str, Any], **options: Any) -> Iterator[Self]:
        """Open it in a folder, which is refused if an earlier run `claimed` it otherwise. Without one, keep nothing."""
        check_confidence(options.get("confidence", CONFIDENCE))
        place = nullcontext(folder) if folder else TemporaryDirectory()
        with place as root, claim(folder, claimed) as journal, setup.workers.started():
            try:
                yield cls(setup, Path(root), journal, **options)
            finally:
                forget_decoded_scenes()

    # Which images, and how they are framed.

    @property
    def setup(self) -> Setup:
        """The whole dataset, the models and the workers."""
        return self._cache.setup

    @property
    def framing(self) -> Framing:
        """How the images are given to the targets."""
        return self.setup.framing

    @property
    def dataset(self) -> Dataset:
        """The images that are scored, in the dataset's own order. Where scenes are sampled, these are tiles."""
        return self._population.first(self._count or len(self._population)).dataset

    @property
    def sizes(self) -> list[int]:
        """The sizes through which a sample grows. The last is that of all images."""
        return self._population.order.sizes

    @property
    def is_whole(self) -> bool:
        """Whether every image is scored."""
        return len(self.dataset) == len(self._population)

    def on(self, count: int) -> Self:
        """Give the experiment on the first `count` images of the fixed order. What it computes counts for all."""
        view = copy.copy(self)
        view._count = count  # noqa: SLF001
        return view

    def for_target(self, target: Model) -> Self:
        """Give the experiment framed for one model alone, so that no other model changes that one's figures."""
        view = copy.copy(self)
        view._cache = replace(self._cache, setup=self.setup.for_target(target))  # noqa: SLF001
        return view

    @property
    def _population(self) -> Population:
        """All that can be sampled under this framing. It is worked out once, for all views."""
        if self.framing not in self._populations:
            by_tiles = self.setup.sampled and not self._keep_images
            self._populations[self.framing] = Population(self.setup.dataset, self.framing, by_tiles)
        return self._populations[self.framing]

    # Measuring.

    def run(self, cells: Sequence[Cell], targets: Sequence[Model]) -> list[CellResult]:
        """Run each attack, and measure what it takes from each target."""
        clean = self.clean(targets)
        attacked = self.scores(cells, targets)
        return [self._result(cell, targets, clean, scores) for cell, scores in zip(cells, attacked, strict=True)]

    def scores(self, variants: Sequence[ImageVariant], targets: Sequence[Model]) -> list[dict[str, Score]]:
        """Score each target, by its name, on each variant."""
        self._compute(variants, targets)
        scorers = {target.name: self._scorer(target) for target in targets}
        results = []
        for variant in variants:
            image_names = self._image_names(variant)
            results.append({name: scorer.score(image_names) for name, scorer in scorers.items()})
        return results

    def clean(self, targets: Sequence[Model]) -> dict[str, Score]:
        """Score each target, by its name, on the images as they are."""
        return self.scores([CLEAN], targets)[0]

    def worst_by_image(self, variants: Mapping[ImageVariant, int], target: Model, by: Measure = "map") -> WorstImages:
        """Score a target with each image taken from the variant that does most harm to it.

        Each variant counts on so many of the first images, on which the target must already have been scored. At least
        one must count on all the images of this sample.
        """
        offers = {
            variant: self.on(min(count, len(self.dataset)))._image_names(variant)  # noqa: SLF001
            for variant, count in variants.items()
        }
        return worst_images(self._scorer(target), offers, by)

    def carry(self, smaller: Cell, larger: Cell, target: Model) -> None:
        """Use the images that a target has lost within a smaller budget as they are, within a larger one too."""
        self._compute([smaller], [target])
        scorer = self._scorer(target)
        smaller_ledger = self.ledger(smaller)
        larger_ledger = self.ledger(larger)
        for sample in scorer.truth.samples:
            if scorer.harm(sample, smaller_ledger.image_name(sample)).is_lost:
                larger_ledger.carry(smaller_ledger, int(smaller.attack.eps), sample)

    def same(self, first: Model, second: Model) -> bool:
        """Tell whether two models are one network, even if they were saved apart or in different formats."""
        if first.digest == second.digest:
            return True
        compare = partial(same_network, first, second, self.setup.dataset, self.workers.device)
        return self.kept(compare, "same network", *sorted([first.digest, second.digest]))

    # What is left to do, and how long that takes.

    def missing(self, variant: ImageVariant, target: Model) -> int:
        """Count the images of a variant that are still to be computed for a target."""
        return self._planner(variant, [target]).missing(self.dataset.samples)

    def is_done(self, variant: ImageVariant, targets: Sequence[Model]) -> bool:
        """Tell whether scoring these targets on a variant would compute no image."""
        return not self._planner(variant, targets).missing(self.dataset.samples)

    @property
    def pace(self) -> ImagePace:
        """How long work on one image takes."""
        return ImagePace(self.workers, self._timings, self._population.mean_pixels)

    def seconds_per_image(self, target: Model) -> float | None:
        """Give the usual time that a target took to detect on one of the user's clean images, if it has seen any."""
        ledger = self.ledger(CLEAN)
        key = self._cache.target_key(target)
        times = []
        for sample in self.on(min(len(self.dataset), _TIMED_IMAGES)).dataset.samples:
            if seconds := ledger.detect_seconds(key, sample):
                times.append(seconds / share_of_image(sample))
        return median(times) if times else None

    # Single images.

    def truth(self, model: Model) -> Dataset:
        """Give the images with their labels or, where there are none, with what the model finds on them clean."""
        if self.dataset.labelled:
            return self.dataset
        undefended = replace(model, defence=None)
        self._compute([CLEAN], [undefended])
        samples = []
        for sample, found in zip(self.dataset.samples, self.found(undefended, CLEAN), strict=True):
            is_object = (found.scores >= self.confidence) & (found.areas > 0)
            samples.append(replace(sample, boxes=found[is_object]))
        return replace(self.dataset, samples=tuple(samples))

    def found(self, target: Model, variant: ImageVariant, samples: Iterable[Sample] | None = None) -> Iterator[Boxes]:
        """Yield what a target found on each image of a variant, or on some. It must have been scored on them."""
        scorer = Scorer(self._cache, self._population, target, self.dataset, self._resamples)
        ledger = self.ledger(variant)
        if samples is None:
            samples = self.dataset.samples
        for sample in samples:
            yield scorer.found(sample, ledger.image_name(sample))

    def pixels(self, variant: ImageVariant, sample: Sample) -> Array:
        """Give one framed image of a variant. An attack that is not stored is run again, and its targets with it."""
        if not isinstance(variant, Cell):
            return variant(self.framing, sample)
        ledger = self.ledger(variant)
        if forms := ledger.store.intact_forms(sample, ledger.record(sample)):
            return ledger.store.read(sample, forms[0])
        targets = [target for target in self.setup.targets if ledger.has_seen(self._cache.target_key(target), sample)]
        labelled = next(each for each in self._labelled_for(variant).samples if each.id == sample.id)
        self.workers.run(variant.label, [self._planner(variant, targets).remaking(labelled)])
        return ledger.store.read(sample, CHANGE)

    # The journal.

    def kept(self, compute: Callable[[], Any], *parts: Any) -> Any:
        """Give plain data that these parts decide, computing it only the first time."""
        return self._cache.cached(compute, self._cache.key(*parts))

    def key_of(self, variant: ImageVariant) -> Key:
        """Give the key of all that decides a variant's pixels."""
        return self._cache.variant_key(variant)

    def id_of(self, variant: ImageVariant) -> str:
        """Name a variant for its files and its rows in results."""
        return self._cache.variant_id(variant)

    def folder(self, variant: ImageVariant) -> Path:
        """Give the folder for a variant's images."""
        return self.root.absolute() / "adversarial" / self.id_of(variant)

    def ledger(self, variant: ImageVariant) -> Ledger:
        """Give the journal's account of a variant. Only what took gradients to make is stored unasked."""
        forms: tuple[str, ...] = ()
        if isinstance(variant, Cell) and self._keep_images:
            forms = (IMAGE,)
        elif isinstance(variant, Cell) and variant.sources:
            forms = (CHANGE,)
        store = ImageStore(self.folder(variant), forms, self.framing)
        return Ledger(self._cache.journal, self.key_of(variant), store, isinstance(variant, Cell), self.confidence)

    # The steps that those share.

    def _compute(self, variants: Sequence[ImageVariant], targets: Sequence[Model]) -> None:
        """Make the variants' images, and run the targets on them, as far as the journal lacks either."""
        if not variants:
            return
        distinct = {self.key_of(variant): variant for variant in variants}
        works = []
        for variant in distinct.values():
            work = self._planner(variant, targets).work(self._labelled_for(variant).samples)
            lacks_images = any(IMAGE not in item.stored_as for item in work.items)
            if self._keep_images and isinstance(variant, Cell) and lacks_images:
                provenance.mark_unfinished(self.folder(variant), variant, self.setup)
            works.append(work)
        title = variants[0].label if len(variants) == 1 else f"{variants[0].label} and {len(variants) - 1} more"
        self.workers.run(title, works)

    def _labelled_for(self, variant: ImageVariant) -> Dataset:
        """Give the images with the objects that an attack aims at: their labels, or else a model's detections."""
        labeller = self._cache.labeller(variant)
        return self.truth(labeller) if labeller else self.dataset

    def _planner(self, variant: ImageVariant, targets: Sequence[Model]) -> Planner:
        return Planner(self._cache, self._population, self._timings, variant, self.ledger(variant), targets)

    def _scorer(self, target: Model) -> Scorer:
        return Scorer(self._cache, self._population, target, self.truth(target), self._resamples)

    def _image_names(self, variant: ImageVariant) -> dict[str, str]:
        """Give the name in the journal of each of a variant's images, by its sample's id."""
        ledger = self.ledger(variant)
        return {sample.id: ledger.image_name(sample) for sample in self.dataset.samples}

    def _result(
        self, cell: Cell, targets: Sequence[Model], clean: dict[str, Score], attacked: dict[str, Score]
    ) -> CellResult:
        """Put together the result of a cell that has been computed, and finish its dataset if that is kept."""
        made = provenance.provenance_of(cell, self.setup, self.dataset, self.ledger(cell))
        if self._keep_images and self.is_whole:
            provenance.finish_dataset(self.folder(cell), made, self.setup)
        white_box = [target.name for target in targets if any(self.same(source, target) for source in cell.sources)]
        return CellResult(
            cell=cell,
            id=self.id_of(cell),
            folder=self.folder(cell) if self._keep_images else None,
            provenance=made,
            scores=attacked,
            asr={name: score.map.lost_from(clean[name].map) for name, score in attacked.items()},
            white_box=white_box,
            black_box=[target.name for target in targets if target.name not in white_box and not target.defence],
        )
