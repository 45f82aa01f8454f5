"""The journal's account of one version of the images: what has been made and scored, and what is still to do."""

import json
import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from advyolo.core.files import write
from advyolo.core.keys import Key
from advyolo.datasets.dataset import Sample
from advyolo.engine.compute.task import Done, Item
from advyolo.engine.store.image_store import AttackRecord, ImageStore
from advyolo.engine.store.journal import Journal


@dataclass(frozen=True)
class Ledger:
    """An attack's images have a record each. Those of any other version follow from its `key`."""

    journal: Journal
    key: Key
    store: ImageStore
    is_attack: bool

    def made(self, sample: Sample) -> AttackRecord | None:
        text = self.is_attack and self.journal.get(self.key, sample.id)
        return AttackRecord(*json.loads(text)) if text else None

    def name(self, sample: Sample) -> str:
        """Under which its detections are kept: a hash of its pixels, so that they can never belong to others."""
        return self._name(sample.id, self.made(sample))

    def item(self, sample: Sample, targets: Collection[Key]) -> Item:
        made = self.made(sample)
        unseen = tuple(key for key in targets if not self.journal.has(key, self._name(sample.id, made)))
        return Item(sample, made, self.store.intact(sample, made), unseen)

    def keep(self, done: Done) -> None:
        for target, boxes in done.found.items():
            self.journal.put(target, self._name(done.sample, done.made), boxes)
        if done.made:
            self.journal.put(self.key, done.sample, json.dumps(done.made))

    def carry(self, lower: "Ledger", eps: int, sample: Sample) -> None:
        if made := lower.made(sample):
            for form in lower.store.intact(sample, made):
                write(self.store.path(form, sample), lower.store.path(form, sample).read_bytes())
            self.keep(Done(sample.id, made._replace(seconds=0, carried=made.carried or eps), {}))

    def totals(self, samples: Iterable[Sample]) -> dict[str, Any]:
        """The fields of its `Provenance` that were measured."""
        made = {sample.id: image for sample in samples if (image := self.made(sample))}
        return {
            "images": len(made),
            "seconds_per_image": fmean(image.seconds for image in made.values()),
            "psnr": finite_mean(image.psnr for image in made.values()),
            "ssim": finite_mean(image.ssim for image in made.values()),
            "broken_gradients": [name for name, image in made.items() if not image.gradients_work],
            "scaling": {name: image.scaling for name, image in made.items() if image.scaling},
        }

    def _name(self, sample: str, made: AttackRecord | None) -> str:
        return f"{sample} {made.pixels if made else self.key[:16]}"


def finite_mean(values: Iterable[float]) -> float | None:
    finite = list(filter(math.isfinite, values))
    return fmean(finite) if finite else None
