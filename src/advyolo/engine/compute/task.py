"""The work on one batch: make its images or read them, and run the targets on them while they are in memory."""

import time
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import torch

from advyolo.attacks.loop import Perturbed, batch_shape, perturb
from advyolo.attacks.tiled import perturb_scene
from advyolo.core.boxes import Array, Boxes, Size
from advyolo.core.keys import Key
from advyolo.core.pixels import canvas, size_of
from advyolo.core.regions import region_mask
from advyolo.datasets.dataset import Sample
from advyolo.datasets.scene_tiles import TileImage
from advyolo.detectors.float32 import real_float32
from advyolo.detectors.handles import Model
from advyolo.detectors.tiling import predict_tiled
from advyolo.engine.cells import Cell
from advyolo.engine.compute.batches import Place
from advyolo.engine.compute.fidelity import fidelities
from advyolo.engine.store.image_store import AttackRecord, ImageStore, digest_of
from advyolo.engine.variants import Derived
from advyolo.metrics.quality import largest_change

DENSE_DETECTIONS = 1000  # for a tile, and where no labels say how dense the images are
_USUAL_STRIDE = 32
ImageVariant = Cell | Derived


class Item(NamedTuple):
    """One image to work on, and what is already known of it."""

    sample: Sample
    record: AttackRecord | None  # of its attack, if that has been run
    stored_as: tuple[str, ...]  # the forms in which the attacked image is intact on disk
    unseen_by: tuple[Key, ...]  # the targets that have not been run on it


class Detected(NamedTuple):
    """What one target found on one image, and the wall time of that while other batches ran too."""

    boxes: Boxes
    seconds: float


class Done(NamedTuple):
    """The result for one image. `handling_seconds` went on all but attacking and detecting, such as decoding."""

    sample_id: str
    record: AttackRecord | None
    detected: dict[Key, Detected]
    was_attacked: bool = False
    handling_seconds: float = 0


@dataclass(frozen=True)
class Task:
    """The job for one variant of the images. It is sent to other processes, so it holds no journal."""

    variant: ImageVariant
    store: ImageStore
    targets: dict[Key, Model]
    names: tuple[str, ...]
    dtype: torch.dtype
    max_detections: int

    def shape(self, device: torch.device, item: Item) -> Size | None:
        """Give the padded size that an image must share with the others of its batch, or None for a whole scene."""
        framing = self.store.framing
        if framing.is_attacked_in_tiles(item.sample):
            return None
        size = framing.size(item.sample)
        if isinstance(self.variant, Cell) and self.variant.sources:
            sources = self.variant.linked_sources(self.names, device, self.dtype)
            return batch_shape(sources, size, _is_zoomed(item.sample))
        return canvas(size, _USUAL_STRIDE)

    @real_float32()  # for the whole batch, so that the process's switch never flips under another lane's attack
    def __call__(self, items: list[Item], place: Place) -> list[Done]:
        """Make or read a batch's images, store them, and run the targets that have not seen them."""
        started = time.perf_counter()
        samples = [item.sample for item in items]
        target_keys = {key for item in items for key in item.unseen_by}
        attacks = isinstance(self.variant, Cell) and not all(item.stored_as for item in items)
        if not isinstance(self.variant, Cell):
            images = place.each(partial(self.variant, self.store.framing), samples)
        elif not attacks:
            images = place.each(self.store.read, samples, [item.stored_as[0] for item in items])
        else:
            images, remade = self._make_images(self.variant, items, place)
            if any(new.record != old.record for new, old in zip(remade, items, strict=True)):
                target_keys = set(self.targets)
            items = remade
        records = place.each(self._stored, items, images)
        by_target = {key: self._detected(self.targets[key], samples, images, place) for key in target_keys}

        seconds_each = _seconds_each(started, samples, place)
        results = []
        for index, (sample, record) in enumerate(zip(samples, records, strict=True)):
            detected = {key: by_target[key][index] for key in target_keys}
            accounted = sum(each.seconds for each in detected.values())
            if attacks and record:
                accounted += record.seconds
            results.append(Done(sample.id, record, detected, attacks, max(0, seconds_each - accounted)))
        return results

    def _make_images(self, cell: Cell, items: list[Item], place: Place) -> tuple[list[Array], list[Item]]:
        """Attack the items' images, and give them with the items brought up to date.

        An image that comes out as it did before keeps its record. One that was carried over from a smaller budget is
        made again within that budget.
        """
        indices_by_budget = defaultdict(list)
        for index, item in enumerate(items):
            indices_by_budget[item.record.carried_from if item.record else 0].append(index)
        images = {}
        updated = list(items)
        for budget, indices in indices_by_budget.items():
            maker = replace(cell, attack=replace(cell.attack, eps=budget)) if budget else cell
            attacked, records = self._attacked(maker, [items[index].sample for index in indices], place)
            for index, pixels, record in zip(indices, attacked, records, strict=True):
                images[index] = pixels
                earlier = items[index].record
                if earlier is None or earlier.digest != record.digest:
                    updated[index] = items[index]._replace(record=record._replace(carried_from=budget), stored_as=())
        return [images[index] for index in range(len(items))], updated

    def _attacked(self, cell: Cell, samples: list[Sample], place: Place) -> tuple[list[Array], list[AttackRecord]]:
        """Attack the images, and measure what that did to each."""
        clean = place.each(self.store.framing.pixels, samples)
        masks = place.each(partial(self._mask, cell), samples)
        started = time.perf_counter()
        results = self._perturbed(cell, samples, clean, masks, place)
        seconds = _seconds_each(started, samples, place)
        attacked = [result.pixels for result in results]

        def record(sample: Sample, before: Array, after: Perturbed, fidelity: tuple[float, float]) -> AttackRecord:
            """Describe one attacked image, which has no files yet."""
            psnr, ssim = fidelity
            return AttackRecord(
                digest=digest_of(after.pixels),
                files={},
                seconds=seconds,
                psnr=psnr,
                ssim=ssim,
                largest_change=largest_change(before, after.pixels),
                gradients_work=after.gradients_work,
                scaling=sample.image.scaling(),
            )

        return attacked, place.each(record, samples, clean, results, fidelities(clean, attacked, place.device))

    def _perturbed(
        self, cell: Cell, samples: list[Sample], clean: list[Array], masks: list[Array | None], place: Place
    ) -> list[Perturbed]:
        """Run the attack loop: on a scene tile by tile, on a batch at once, or for noise image by image."""
        framing = self.store.framing
        sources = cell.linked_sources(self.names, place.device, self.dtype)
        objects = [self._objects(sample) for sample in samples]
        if framing.is_attacked_in_tiles(samples[0]):
            side = framing.tile_side
            return [perturb_scene(cell.attack, sources, clean[0], objects[0], side, cell.seed, masks[0], place.lanes)]
        if sources:
            return perturb(cell.attack, sources, clean, objects, cell.seed, masks, _is_zoomed(samples[0]))
        return place.each(partial(_noisy, cell), clean, objects, masks)

    def _objects(self, sample: Sample) -> Boxes:
        """Give the labels that an attack aims at. Those of a tile may reach past its edge, and are cut off there."""
        boxes = self.store.framing.boxes(sample)
        return boxes.clipped(sample.image.size) if isinstance(sample.image, TileImage) else boxes

    def _mask(self, cell: Cell, sample: Sample) -> Array | None:
        """Tell which pixels the attack may change, or give None for all."""
        framing = self.store.framing
        return region_mask(cell.region, framing.boxes(sample), framing.size(sample), framing.valid(sample))

    def _stored(self, item: Item, pixels: Array) -> AttackRecord | None:
        """Write an attacked image in the forms that it lacks, and give its record with those files."""
        if item.record is None:
            return None
        return self.store.write_missing(item.sample, pixels, item.record, item.stored_as)

    def _detected(self, target: Model, samples: list[Sample], images: list[Array], place: Place) -> list[Detected]:
        """Run a target on the images, and give its detections in the dataset's classes and original pixels."""
        detector = target.load(place.device)
        framing = self.store.framing
        started = time.perf_counter()
        if framing.is_tiled(samples[0]):
            found = [predict_tiled(detector, images[0], min(self.max_detections, DENSE_DETECTIONS), place.lanes)]
        elif isinstance(samples[0].image, TileImage):
            found = detector.predict(images, min(self.max_detections, DENSE_DETECTIONS))
        elif framing.is_attacked_in_tiles(samples[0]):  # a whole scene, for a detector that slices it itself
            found = detector.predict(images, max(self.max_detections, DENSE_DETECTIONS))
        else:
            found = detector.predict(images, self.max_detections)
        seconds = _seconds_each(started, samples, place)
        to_data = target.link(self.names, place.device).to_data
        return [
            Detected(boxes.relabelled(to_data).resized(size_of(pixels), sample.image.size), seconds)
            for boxes, sample, pixels in zip(found, samples, images, strict=True)
        ]


def _is_zoomed(sample: Sample) -> bool:
    """Tell whether a source sees this image at its own input size. A tile is seen unscaled, as in its scene."""
    return not isinstance(sample.image, TileImage)


def _seconds_each(started: float, samples: list[Sample], place: Place) -> float:
    """Give one image's share of the time since `started`, during which the machine ran other batches too."""
    return (time.perf_counter() - started) / len(samples) / place.peers


def _noisy(cell: Cell, pixels: Array, objects: Boxes, mask: Array | None) -> Perturbed:
    """Add a control's noise to one image, on the host."""
    return perturb(cell.attack, [], [pixels], [objects], cell.seed, [mask])[0]
