"""The work on one batch: make its images or read them, and run the targets on them while they are in memory."""

import operator
import time
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import NamedTuple

import safetensors.numpy
import torch

from advyolo.attacks.loop import Perturbed, batch_shape, perturb
from advyolo.attacks.tiled import perturb_scene
from advyolo.core.boxes import Array, Boxes, Size
from advyolo.core.keys import Key
from advyolo.core.pixels import canvas, size_of
from advyolo.core.regions import region_mask
from advyolo.datasets.dataset import Sample
from advyolo.detectors.handles import Model
from advyolo.detectors.tiling import predict_tiled
from advyolo.engine.cells import Cell
from advyolo.engine.compute.fidelity import fidelities
from advyolo.engine.compute.workers import Place
from advyolo.engine.store.image_store import AttackRecord, ImageStore, digest_of
from advyolo.engine.variants import Derived

DENSE_DETECTIONS = 1000  # for a tile, and where no labels say how dense the images are
ImageVariant = Cell | Derived


class Item(NamedTuple):
    """An image, the record of its attack, the forms in which that is stored, and the targets that have not seen it."""

    sample: Sample
    made: AttackRecord | None
    intact: tuple[str, ...]
    unseen: tuple[Key, ...]


class Done(NamedTuple):
    sample: str
    made: AttackRecord | None
    found: dict[Key, bytes]


@dataclass(frozen=True)
class Task:
    version: ImageVariant
    store: ImageStore
    targets: dict[Key, Model]
    names: tuple[str, ...]
    dtype: torch.dtype
    most: int

    def shape(self, device: torch.device, item: Item) -> Size | None:
        cell = self.version
        size = self.store.framing.size(item.sample)
        if self.store.framing.is_tiled(item.sample):
            return None
        members = cell.members(self.names, device, self.dtype) if isinstance(cell, Cell) else []
        return batch_shape(members, size) if members else canvas(size, 32)

    def __call__(self, items: list[Item], place: Place) -> list[Done]:
        samples = [item.sample for item in items]
        keys = {key for item in items for key in item.unseen}
        if not isinstance(self.version, Cell):
            images = place.each(partial(self.version, self.store.framing), samples)
        elif all(item.intact for item in items):
            images = place.each(self.store.read, samples, [item.intact[0] for item in items])
        else:
            images, remade = self._remade(self.version, items, place)
            items, keys = remade, keys if all(map(operator.is_, remade, items)) else set(self.targets)
        records = place.each(self._stored, items, images)
        found = {key: self._detected(self.targets[key], samples, images, place) for key in keys}
        return [
            Done(sample.id, records[at], {key: found[key][at] for key in keys}) for at, sample in enumerate(samples)
        ]

    def _remade(self, cell: Cell, items: list[Item], place: Place) -> tuple[list[Array], list[Item]]:
        """An image that comes out as before keeps its record. One that was carried is made as it first was."""
        budgets = [item.made.carried if item.made else 0 for item in items]
        done = {}
        for eps in set(budgets):
            group = [at for at, each in enumerate(budgets) if each == eps]
            made_by = replace(cell, attack=replace(cell.attack, eps=eps)) if eps else cell
            # The clean pixels are freed before writing, which needs a copy of its own; that matters for a scene.
            for at, pixels, new in zip(
                group, *self._attacked(made_by, [items[at].sample for at in group], place), strict=True
            ):
                same = (old := items[at].made) and old.pixels == new.pixels
                done[at] = pixels, items[at] if same else items[at]._replace(made=new._replace(carried=eps), intact=())
        return [done[at][0] for at in sorted(done)], [done[at][1] for at in sorted(done)]

    def _attacked(self, cell: Cell, samples: list[Sample], place: Place) -> tuple[list[Array], list[AttackRecord]]:
        framing = self.store.framing
        members = cell.members(self.names, place.device, self.dtype)
        clean = place.each(framing.pixels, samples)
        objects = list(map(framing.boxes, samples))
        masks = place.each(partial(self._mask, cell), samples)
        started = time.perf_counter()
        if framing.is_tiled(samples[0]):
            scene = clean[0], objects[0], framing.tile_side, cell.seed, masks[0], place.lanes
            results = [perturb_scene(cell.attack, members, *scene)]
        elif members:
            results = perturb(cell.attack, members, clean, objects, cell.seed, masks)
        else:  # noise is drawn on the host, image by image
            results = place.each(partial(_noisy, cell), clean, objects, masks)
        seconds = (time.perf_counter() - started) / len(samples) / place.peers
        attacked = [result.pixels for result in results]

        def record(sample: Sample, after: Perturbed, quality: tuple[float, float]) -> AttackRecord:
            return AttackRecord(
                digest_of(after.pixels), {}, seconds, *quality, after.gradients_work, sample.image.scaling()
            )

        return attacked, place.each(record, samples, results, fidelities(clean, attacked, place.device))

    def _mask(self, cell: Cell, sample: Sample) -> Array | None:
        framing = self.store.framing
        return region_mask(cell.region, framing.boxes(sample), framing.size(sample), framing.valid(sample))

    def _stored(self, item: Item, pixels: Array) -> AttackRecord | None:
        return item.made and self.store.filled(item.sample, pixels, item.made, item.intact)

    def _detected(self, target: Model, samples: list[Sample], images: list[Array], place: Place) -> list[bytes]:
        """In the dataset's classes and pixels."""
        detector = target.load(place.device)
        classes = target.link(self.names, place.device).to_data
        if self.store.framing.is_tiled(samples[0]):
            found = [predict_tiled(detector, images[0], min(self.most, DENSE_DETECTIONS), place.lanes)]
        else:
            found = detector.predict(images, self.most)
        native = (
            boxes.relabelled(classes).resized(size_of(pixels), sample.image.size)
            for boxes, sample, pixels in zip(found, samples, images, strict=True)
        )
        return [safetensors.numpy.save({k: v for k, v in asdict(boxes).items() if v is not None}) for boxes in native]


def _noisy(cell: Cell, pixels: Array, objects: Boxes, mask: Array | None) -> Perturbed:
    return perturb(cell.attack, [], [pixels], [objects], cell.seed, [mask])[0]
