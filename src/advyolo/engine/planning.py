"""Working out what is still to be done for a variant of the images, as work for the workers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from advyolo.datasets.dataset import Sample
from advyolo.datasets.scene_tiles import TileImage
from advyolo.detectors.handles import Model
from advyolo.engine.cells import Cell
from advyolo.engine.compute.batches import Work
from advyolo.engine.compute.task import Done, ImageVariant, Item, Task
from advyolo.engine.compute.timing import Timings
from advyolo.engine.population import Population
from advyolo.engine.store.cache import Cache
from advyolo.engine.store.image_store import CHANGE, IMAGE
from advyolo.engine.store.ledger import Ledger


@dataclass(frozen=True)
class Planner:
    """Compares what is wanted of one `variant`, which is that `targets` see it, with what its `ledger` holds."""

    cache: Cache
    population: Population
    timings: Timings
    variant: ImageVariant
    ledger: Ledger
    targets: Sequence[Model]

    @cached_property
    def _task(self) -> Task:
        """The job that does this variant's work."""
        setup = self.cache.setup
        return Task(
            variant=self.variant,
            store=self.ledger.store,
            targets={self.cache.target_key(target): target for target in self.targets},
            names=setup.dataset.names,
            dtype=setup.workers.dtype,
            max_detections=self.population.max_detections,
        )

    def missing(self, samples: Sequence[Sample]) -> int:
        """Count the images that have work left."""
        return sum(not self._is_done(self._item(sample)) for sample in samples)

    def work(self, samples: Sequence[Sample]) -> Work[Item, Done]:
        """Give the work on these images.

        A batch holds images that join the sample at the same size. So a sample has the same batches, and is rounded
        alike, whether it is computed at once or grown.
        """
        items = [self._item(sample) for sample in sorted(samples, key=self.population.step_of)]
        # A batch's images are all attacked together, so one that was carried over and is done must not be in it.
        items = [item for item in items if not (item.record and item.record.carried_from and self._is_done(item))]
        unfinished = {self._group(item) for item in items if not self._is_done(item)}
        items = [self._with_files(item) if self._group(item) in unfinished else item for item in items]
        return self._work_on(self._task, items)

    def remaking(self, sample: Sample) -> Work[Item, Done]:
        """Give the work that attacks one image again and stores its change, whatever else is known of it."""
        task = replace(self._task, store=replace(self.ledger.store, forms=(CHANGE,)))
        return replace(self._work_on(task, [self._item(sample)]), is_done=lambda _: False)

    def _work_on(self, task: Task, items: list[Item]) -> Work[Item, Done]:
        """Wrap a task and its items as work whose results reach the ledger, and whose times reach the timings."""
        samples = {item.sample.id: item.sample for item in items}

        def keep(done: Done) -> None:
            self.ledger.keep(done)
            self.timings.add(task, done, math.prod(self.population.framing.size(samples[done.sample_id])))

        sources = self.variant.sources if isinstance(self.variant, Cell) else ()
        return Work(
            job=task,
            items=items,
            shape=partial(task.shape, self.cache.setup.workers.device),
            keep=keep,
            is_done=self._is_done,
            kind=tuple(model.digest for model in (*sources, *self.targets)),
            group=self._group,
        )

    def _group(self, item: Item) -> tuple[int, bool]:
        """Say with which images an item may share a batch. Tiles are attacked at another scale than whole images."""
        return self.population.step_of(item.sample), isinstance(item.sample.image, TileImage)

    def _item(self, sample: Sample) -> Item:
        """Look up what the journal knows of an image. Its files are checked only where they are wanted themselves."""
        record = self.ledger.record(sample)
        name = self.ledger.name_with(sample.id, record)
        unseen_by = tuple(key for key in self._task.targets if not self.cache.journal.has(key, name))
        stored_as = self.ledger.store.intact_forms(sample, record) if self._wants_images else ()
        return Item(sample, record, stored_as, unseen_by)

    def _with_files(self, item: Item) -> Item:
        """Add the forms in which an item's image is stored, so that it is read and not attacked again."""
        if self._wants_images:
            return item
        return item._replace(stored_as=self.ledger.store.intact_forms(item.sample, item.record))

    @property
    def _wants_images(self) -> bool:
        return IMAGE in self.ledger.store.forms

    def _is_done(self, item: Item) -> bool:
        """Tell whether an image needs no work. A change that was deleted is not made again for its own sake."""
        lacks_image = self._wants_images and IMAGE not in item.stored_as
        return not (item.unseen_by or lacks_image)
