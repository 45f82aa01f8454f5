"""Versions of one dataset's images, scored on targets. Each image of each is computed once, and kept in a journal."""

import copy
import json
import os
import re
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import safetensors.numpy

from advyolo.core.boxes import Array, Boxes
from advyolo.core.files import write_json
from advyolo.core.keys import Key
from advyolo.datasets import writing
from advyolo.datasets.dataset import Dataset, Sample
from advyolo.datasets.reading import PROVENANCE
from advyolo.detectors.handles import Model
from advyolo.engine.cells import Cell
from advyolo.engine.compute.task import DENSE_DETECTIONS, Done, ImageVariant, Item, Task
from advyolo.engine.compute.workers import Work
from advyolo.engine.same_model import same_network
from advyolo.engine.scoring import CellResult, Score, is_lost, score
from advyolo.engine.setup import Setup
from advyolo.engine.store.image_store import CHANGE, IMAGE, ImageStore
from advyolo.engine.store.journal import Journal, claim
from advyolo.engine.store.ledger import Ledger
from advyolo.engine.variants import CLEAN
from advyolo.metrics import rates
from advyolo.metrics.outcomes import CONFIDENCE, check_confidence
from advyolo.results.summaries import Provenance

FORMAT = 1  # of an adversarial dataset
_USUAL_DETECTIONS = 300


class Experiment:
    """With `keep_images`, each attack's images are written as a dataset. Otherwise only their changes are kept."""

    def __init__(
        self,
        setup: Setup,
        folder: Path,
        journal: Journal,
        confidence: float = CONFIDENCE,
        resamples: int = rates.RESAMPLES,
        keep_images: bool = False,
    ) -> None:
        self.setup = setup
        self.dataset = setup.dataset
        self.framing = setup.framing
        self.workers = setup.workers
        self.root = folder
        self.confidence = confidence
        self._journal = journal
        self._resamples = resamples
        self._keep_images = keep_images
        densest = max(len(sample.boxes) for sample in self.dataset.samples)
        self._most = max(_USUAL_DETECTIONS, 2 * densest) if self.dataset.labelled else DENSE_DETECTIONS
        self._once = uuid.uuid4().hex

    @classmethod
    @contextmanager
    def open(cls, setup: Setup, folder: Path | None, claimed: dict[str, Any], **how: Any) -> Iterator[Self]:
        """In a folder that is refused if an earlier run `claimed` it otherwise. Without one, nothing is kept."""
        check_confidence(how.get("confidence", CONFIDENCE))
        with claim(folder, claimed) as journal, setup.workers.started():
            yield cls(setup, folder or Path(), journal, **how)

    def run(self, cells: Sequence[Cell], targets: Sequence[Model]) -> list[CellResult]:
        clean = self.clean(targets)
        results = []
        for cell, scores in zip(cells, self.scores(cells, targets), strict=True):
            asr = {name: scores[name].map.lost_from(clean[name].map) for name in scores}
            white_box = [t.name for t in targets if any(self.same(source, t) for source in cell.sources)]
            black_box = [t.name for t in targets if t.name not in white_box and not t.defence]
            kept = self.folder(cell) if self._keep_images else None
            results.append(
                CellResult(cell, self.id_of(cell), kept, self._finish(cell), scores, asr, white_box, black_box)
            )
        return results

    def scores(self, versions: Sequence[ImageVariant], targets: Sequence[Model]) -> list[dict[str, Score]]:
        self._compute(versions, targets)
        return [{target.name: self._score(target, version) for target in targets} for version in versions]

    def clean(self, targets: Sequence[Model]) -> dict[str, Score]:
        return self.scores([CLEAN], targets)[0]

    def on(self, count: int) -> Self:
        """On so many of the images, evenly spread. What it computes counts for the whole."""
        part = copy.copy(self)
        samples = self.dataset.samples
        part.dataset = replace(self.dataset, samples=tuple(samples[at * len(samples) // count] for at in range(count)))
        return part

    @property
    def is_whole(self) -> bool:
        return self.dataset is self.setup.dataset

    def carry(self, lower: Cell, higher: Cell, target: Model) -> None:
        """An image that a target has lost within one budget is lost within a larger one, so it is used as it is."""
        low = self.ledger(lower)
        high = self.ledger(higher)
        truth = self.truth(target)
        waiting = [sample for sample in truth.samples if not high.made(sample)]
        for sample, found in zip(waiting, self.found(target, lower, waiting), strict=True):
            if is_lost(found, sample, len(truth.names), self.confidence):
                high.carry(low, int(lower.attack.eps), sample)

    def is_done(self, version: ImageVariant, targets: Sequence[Model]) -> bool:
        work = self._work(version, targets)
        return all(map(work.is_done, work.items))

    def truth(self, model: Model) -> Dataset:
        """The labels; without any, what the model itself finds on the clean images."""
        if self.dataset.labelled:
            return self.dataset
        self._compute([CLEAN], [plain := replace(model, defence=None)])
        pairs = zip(self.dataset.samples, self.found(plain, CLEAN), strict=True)
        samples = (replace(s, boxes=found[(found.scores >= self.confidence) & (found.areas > 0)]) for s, found in pairs)
        return replace(self.dataset, samples=tuple(samples))

    def found(self, target: Model, version: ImageVariant, samples: Iterable[Sample] | None = None) -> Iterator[Boxes]:
        key = self.key(target.identity)
        ledger = self.ledger(version)
        for sample in self.dataset.samples if samples is None else samples:
            yield Boxes(**safetensors.numpy.load(self._journal.get(key, ledger.name(sample))))

    def pixels(self, version: ImageVariant, sample: Sample) -> Array:
        """Made again, and scored again, if they are not stored."""
        if not isinstance(version, Cell):
            return version(self.framing, sample)
        if not (intact := (ledger := self.ledger(version)).item(sample, ()).intact):
            work = self._work(version, [t for t in self.setup.targets if not self._unseen(ledger, t, sample)], sample)
            job = replace(work.job, store=replace(ledger.store, forms=(intact := (CHANGE,))))  # type: ignore[type-var]
            self.workers.run(version.label, [replace(work, job=job)])
        return ledger.store.read(sample, intact[0])

    def same(self, first: Model, second: Model) -> bool:
        """Whether two models are one network, even saved apart or in another format."""
        compare = partial(same_network, first, second, self.setup.dataset, self.workers.device)
        return first.digest == second.digest or self.kept(compare, "twins", *sorted([first.digest, second.digest]))

    def kept(self, compute: Callable[[], Any], *parts: Any) -> Any:
        """Plain data that these parts decide, computed only the first time."""
        if (text := self._journal.get(key := self.key(*parts), "")) is None:
            self._journal.put(key, "", text := json.dumps(compute()))
        return json.loads(text)

    def key(self, *parts: Any) -> Key:
        return Key.of("engine", self.setup.dataset.digest, self.framing, self.workers.hardware, parts, once=self._once)

    def key_of(self, version: ImageVariant) -> Key:
        if not isinstance(version, Cell):
            return self.key(version)
        labeller = None if self.dataset.labelled else self._labeller(version)
        sources = [(source.identity, self.workers.precision) for source in version.sources]
        return self.key(
            version.attack, sources, version.seed, version.region, labeller and (labeller.identity, self.confidence)
        )

    def id_of(self, version: ImageVariant) -> str:
        """A name for its files."""
        label = f"{version.attack.name}-eps{version.attack.eps}" if isinstance(version, Cell) else version.label
        return re.sub(r"[^\w.-]+", "-", label)[:80] + f"-{self.key_of(version)[:10]}" * (version != CLEAN)

    def folder(self, version: ImageVariant) -> Path:
        return self.root.absolute() / "adversarial" / self.id_of(version)

    def ledger(self, version: ImageVariant) -> Ledger:
        is_attack = isinstance(version, Cell)
        forms = (IMAGE,) if is_attack and self._keep_images else (CHANGE,) * bool(getattr(version, "sources", ()))
        return Ledger(
            self._journal, self.key_of(version), ImageStore(self.folder(version), forms, self.framing), is_attack
        )

    def _labeller(self, cell: Cell) -> Model | None:
        """Whose detections an attack takes as the objects, where there are no labels."""
        return next(iter(cell.sources or (self.setup.targets if cell.region else ())), None)

    def _unseen(self, ledger: Ledger, target: Model, sample: Sample) -> bool:
        return not self._journal.has(self.key(target.identity), ledger.name(sample))

    def _compute(self, versions: Sequence[ImageVariant], targets: Sequence[Model]) -> None:
        """The workers share out the images of all the versions at once."""
        works = []
        for version in {self.key_of(version): version for version in versions}.values():
            works.append(work := self._work(version, targets))
            if self._keep_images and isinstance(version, Cell) and not all(IMAGE in item.intact for item in work.items):
                write_json(self.folder(version) / PROVENANCE, {**self._about(version), "complete": False})
        more = f" and {len(versions) - 1} more" * (len(versions) > 1)
        self.workers.run(versions[0].label + more, works)

    def _work(self, version: ImageVariant, targets: Sequence[Model], only: Sample | None = None) -> Work[Item, Done]:
        keyed = {self.key(target.identity): target for target in targets}
        ledger = self.ledger(version)
        labeller = self._labeller(version) if isinstance(version, Cell) else None
        samples = (self.truth(labeller) if labeller else self.dataset).samples

        def is_done(item: Item) -> bool:
            """Changes that were deleted are not made again for their own sake."""
            return not (only or item.unseen or (IMAGE in ledger.store.forms and IMAGE not in item.intact))

        items = [ledger.item(sample, keyed) for sample in samples if not only or sample.id == only.id]
        # What was carried must not share a batch, whose images are all attacked together.
        items = [item for item in items if not (item.made and item.made.carried and is_done(item))]
        task = Task(version, ledger.store, keyed, self.dataset.names, self.workers.dtype, self._most)
        kind = tuple(model.digest for model in (*getattr(version, "sources", ()), *targets))
        return Work(task, items, partial(task.shape, self.workers.device), ledger.keep, is_done, kind)

    def _score(self, target: Model, version: ImageVariant) -> Score:
        def compute() -> str:
            resamples = rates.resamples(len(self.dataset), count=self._resamples * (len(self.dataset) > 1))
            return score(self.found(target, version), self.truth(target), self.confidence, resamples).dumps()

        images = "\n".join(map(self.ledger(version).name, self.dataset.samples))
        return Score.loads(self.kept(compute, target.identity, images, self.confidence, self._resamples))

    def _about(self, cell: Cell) -> dict[str, Any]:
        stated = {key: getattr(cell.attack, key) for key in ("name", "eps", "steps", "reconstruction")}
        sources = [source.name for source in cell.sources]
        return {"format": FORMAT, **stated, "sources": sources, "settings": self.setup.settings(cell)}

    def _finish(self, cell: Cell) -> Provenance:
        provenance = Provenance(
            **self._about(cell),
            **self.ledger(cell).totals(self.dataset.samples),
            complete=True,
            tiled_images=sum(map(self.framing.is_tiled, self.dataset.samples)),
            skipped=[note.replace(f"{self.dataset.path}{os.sep}", "") for note in self.dataset.skipped],
        )
        if self._keep_images and self.is_whole:
            if self.dataset.labelled:
                writing.write_all_labels(self.folder(cell), self.dataset, self.framing)
            write_json(self.folder(cell) / PROVENANCE, provenance)
        return provenance
