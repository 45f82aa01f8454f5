"""The journal's account of one variant of the images: which have been made, and what each target found on them."""

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass, fields
from statistics import fmean
from typing import Any

import safetensors.numpy

from advyolo.core.boxes import Boxes
from advyolo.core.files import write
from advyolo.core.keys import Key
from advyolo.datasets.dataset import Sample
from advyolo.engine.compute.task import Done
from advyolo.engine.store.image_store import AttackRecord, ImageStore
from advyolo.engine.store.journal import Journal


@dataclass(frozen=True)
class Ledger:
    """One variant's entries in the journal.

    Each of an attack's images has a record. Those of any other variant follow from its `key`, and have none. Which
    images are carried over from a smaller budget depends on the operating `confidence`, so their records stand apart.
    """

    journal: Journal
    key: Key
    store: ImageStore
    is_attack: bool
    confidence: float

    @property
    def _carried_key(self) -> str:
        return f"{self.key} carried at {self.confidence}"

    def record(self, sample: Sample) -> AttackRecord | None:
        """Give the record of an attacked image, if it has been made or carried over."""
        if not self.is_attack:
            return None
        text = self.journal.get(self._carried_key, sample.id) or self.journal.get(self.key, sample.id)
        return AttackRecord(*json.loads(text)) if text else None

    def image_name(self, sample: Sample) -> str:
        """Give the name under which detections on an image are kept."""
        return self.name_with(sample.id, self.record(sample))

    def name_with(self, sample_id: str, record: AttackRecord | None) -> str:
        """Name an image by a hash of its pixels, or of what decides them, so that its detections fit no other."""
        return f"{sample_id} {record.digest if record else self.key[:16]}"

    def has_seen(self, target: Key, sample: Sample) -> bool:
        """Tell whether a target's detections on an image are in the journal."""
        return self.journal.has(target, self.image_name(sample))

    def detect_seconds(self, target: Key, sample: Sample) -> float | None:
        """Give the time that a target took on an image, if it has seen it."""
        text = self.journal.get(f"{target} seconds", self.image_name(sample))
        return float(text) if text else None

    def keep(self, done: Done) -> None:
        """Enter the result for one image. Its record comes last, so that a kill leaves none without detections."""
        name = self.name_with(done.sample_id, done.record)
        for target, detected in done.detected.items():
            self.journal.put(f"{target} seconds", name, repr(detected.seconds))
            self.journal.put(target, name, _packed(detected.boxes))
        if done.record:
            key = self._carried_key if done.record.carried_from else self.key
            self.journal.put(key, done.sample_id, json.dumps(done.record))

    def carry(self, smaller: "Ledger", eps: int, sample: Sample) -> None:
        """Take over an image, with its files, from the ledger of the same attack within the smaller budget `eps`."""
        record = smaller.record(sample)
        if record is None or self.journal.has(self._carried_key, sample.id):
            return
        for form in smaller.store.intact_forms(sample, record):
            write(self.store.path(form, sample), smaller.store.path(form, sample).read_bytes())
        self.keep(Done(sample.id, record._replace(seconds=0, carried_from=record.carried_from or eps), {}))

    def totals(self, samples: Iterable[Sample]) -> dict[str, Any]:
        """Give the measured fields of the attack's `Provenance` on these images, which have all been made."""
        every = {sample.id: self.record(sample) for sample in samples}
        records = {name: record for name, record in every.items() if record}
        return {
            "images": len(records),
            "seconds_per_image": fmean(record.seconds for record in records.values()),
            "psnr": finite_mean(record.psnr for record in records.values()),
            "ssim": finite_mean(record.ssim for record in records.values()),
            "largest_change": max(record.largest_change for record in records.values()),
            "broken_gradients": [name for name, record in records.items() if not record.gradients_work],
            "scaling": {name: record.scaling for name, record in records.items() if record.scaling},
        }


def read_detections(journal: Journal, target: Key, image_name: str) -> Boxes:
    """Give what a target found on an image that it has seen."""
    packed = journal.get(target, image_name)
    if packed is None:
        raise journal.damaged(f"it lacks the detections on {image_name}")
    return Boxes(**safetensors.numpy.load(packed))


def _packed(boxes: Boxes) -> bytes:
    """Turn detections into bytes. They are copied, since safetensors would write a view's memory as it lies."""
    arrays = {field.name: getattr(boxes, field.name) for field in fields(boxes)}
    return safetensors.numpy.save({name: array.copy() for name, array in arrays.items() if array is not None})


def finite_mean(values: Iterable[float]) -> float | None:
    """Average the values that are finite, or give None if none is."""
    finite = list(filter(math.isfinite, values))
    return fmean(finite) if finite else None
