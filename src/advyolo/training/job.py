"""Training one checkpoint: resumed after a kill, and recognised when it is already done."""

import math
import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from advyolo.core.boxes import Array, Boxes, Size
from advyolo.core.classes import ClassLink, ClassMap
from advyolo.core.errors import InputError, require
from advyolo.core.files import cache_folder, digest, exclusive
from advyolo.core.keys import Key, describe
from advyolo.core.pixels import fitted, resize
from advyolo.core.process import is_leader
from advyolo.core.progress import log, track
from advyolo.core.runtime import stop_if_abandoned
from advyolo.datasets.dataset import Dataset, Sample
from advyolo.datasets.framing import Framing
from advyolo.networks import building, checkpoints
from advyolo.networks.checkpoints import Checkpoint, Stored, weights_digest
from advyolo.training import start, torchrun
from advyolo.training.crops import Crops
from advyolo.training.learner import Learner, MakeLearner
from advyolo.training.recipe import Recipe
from advyolo.training.trainer import Trainer

# Raise this with any change of code that alters the weights that the same settings give. A training takes minutes or
# hours, so its key holds this number, and not a hash of the code and the libraries as other keys do.
VERSION = 1


@dataclass(frozen=True)
class Training:
    """All that decides one trained checkpoint.

    `model` is a name to build, starting from `weights` if there are any, or a checkpoint to go on from. With
    `new_head`, that checkpoint may be of any task and classes, and becomes a plain detector of the dataset's.
    """

    model: str | Stored
    dataset: Dataset
    recipe: Recipe
    weights: tuple[Stored, ...] = ()
    tile: bool | None = None
    make_learner: MakeLearner = Learner
    class_map: ClassMap = ClassMap()  # noqa: RUF009 (frozen)
    new_head: bool = False

    @cached_property
    def framing(self) -> Framing:
        """Which images are shrunk to the input size, and which stay at their own."""
        return Framing.choose(self.dataset, self.recipe.imgsz, self.tile)

    @cached_property
    def key(self) -> Key:
        """A hash of what decides the weights. With a user's own function among the settings, it is new each time."""
        return Key(digest([VERSION, describe(self._key_parts(), once=uuid.uuid4().hex)]))

    def _key_parts(self) -> list[Any]:
        """List what decides the weights."""
        if isinstance(self.model, str):
            model: Any = building.canonical(self.model)
        else:
            model = [weights_digest(self.model), self.class_map.pairs, self.new_head]
        donors = [weights_digest(donor) for donor in self.weights]
        sizes = [self._size(sample) for sample in self.dataset.samples]
        learner = None if self.make_learner is Learner else self.make_learner
        return [model, donors, self.dataset.digest, sizes, self.recipe, learner]

    @property
    def cached_path(self) -> Path:
        """Where the cache keeps the checkpoint."""
        name = building.canonical(self.model) if isinstance(self.model, str) else f"from-{start.file_name(self.model)}"
        return cache_folder() / "models" / self.key[:16] / f"{name.removesuffix('.pt')}.pt"

    @property
    def epoch_pixels(self) -> int:
        """The pixels of all the training images, at the size at which they are learnt."""
        return sum(math.prod(self._size(sample)) for sample in self.dataset.samples)

    def start(self) -> tuple[Checkpoint, ClassLink]:
        """Make the network as it is before training, with its classes against the dataset's; or refuse the model."""
        names = self.dataset.names
        if isinstance(self.model, str):
            checkpoint = start.built(building.canonical(self.model), names, self.weights, self.recipe.seed)
        elif self.new_head:
            checkpoint = start.with_new_head(self.model, names, self.class_map, self.recipe.seed)
        else:
            return start.with_own_head(self.model, self.dataset, self.class_map)
        return checkpoint, ClassLink(names, names)

    def run(self, out: Path, device: torch.device) -> dict[str, Any]:
        """Train and write the checkpoint, unless `out` is already this one, and return its record of training.

        Raises `TrainingFailed` if too many steps are not finite.
        """
        if out.exists():
            return self._record_in(out)
        checkpoint, link = self.start()
        state_file = self._state_file(out)
        with torchrun.process_group(device) as own_device, _locked(out):
            if out.exists():  # another run has trained it while we waited
                return self._record_in(out)
            record = self._train(checkpoint, link, own_device, state_file)
            if record["skipped"]:
                log.warning("%d of %d steps were not finite, and were skipped", record["skipped"], record["steps"])
            if self.recipe.reproducible:
                del record["seconds"]
            images = sorted({*checkpoint.training.get("images", ()), *record.pop("images", ())})
            inherited = {"base": checkpoint.training["base"]} if "base" in checkpoint.training else {}
            checkpoint.training = {**inherited, **record, "key": self.key, "images": images}
            checkpoint.imgsz = self.recipe.imgsz
            if is_leader():
                self._save(checkpoint, out)
                state_file.unlink(missing_ok=True)
        return checkpoint.training

    def _train(self, checkpoint: Checkpoint, link: ClassLink, device: torch.device, state_file: Path) -> dict[str, Any]:
        """Train the checkpoint's network in place, and return what there is to record of that."""
        with (
            self._crops(self.dataset.samples) as crops,
            Trainer.open(
                checkpoint.network, crops, link, self.recipe, device, state_file, self.make_learner
            ) as trainer,
        ):
            trainer.run()
        return asdict(trainer.effort) | {"images": self.dataset.image_digests}

    def _crops(self, samples: Sequence[Sample]) -> closing[Crops]:
        """Decode these images, to draw crops from."""
        # A detector that keeps its head may never have seen an image upside down, and learning that costs accuracy.
        upright = not isinstance(self.model, str) and not self.new_head
        return closing(Crops(track(map(self._decoded, samples), "decoding images", len(samples)), upright))

    def _state_file(self, out: Path) -> Path:
        """Name the file from which this training resumes."""
        return state_file_of(out, self.key)

    def _size(self, sample: Sample) -> Size:
        """Give the size at which the detector will see an image."""
        return sample.image.size if self.framing.is_tiled(sample) else fitted(sample.image.size, self.recipe.imgsz)

    def _decoded(self, sample: Sample) -> tuple[Array, Boxes]:
        """Read an image and its labels at the size at which the detector will see them."""
        stop_if_abandoned()
        size = self._size(sample)
        return resize(sample.image.read(), size), sample.boxes.resized(sample.image.size, size)

    def _save(self, checkpoint: Checkpoint, out: Path) -> None:
        """Write the checkpoint, but never over a file that has appeared in the meantime."""
        if not out.exists():
            checkpoints.save(checkpoint, out)
            return
        elsewhere = out.with_stem(f"{out.stem}-{uuid.uuid4().hex[:6]}")
        checkpoints.save(checkpoint, elsewhere)
        raise InputError(f"{out}: appeared during training and was left alone; the new checkpoint is {elsewhere}")

    def _record_in(self, out: Path) -> dict[str, Any]:
        """Read the record of training from an existing file, which must be the result of this training."""
        refusal = f"{out}: already exists, and is not the result of this training; remove it or choose another --out"
        try:
            record = checkpoints.load(out).training
        except InputError as error:
            raise InputError(refusal) from error
        require(record.get("key") == self.key, refusal)
        return record


def state_file_of(out: Path, key: Key) -> Path:
    """Name the hidden file, beside the checkpoint to be, that holds the state of the training with this key."""
    return out.with_name(f".{out.name}.{key[:16]}.resume")


@contextmanager
def _locked(out: Path) -> Iterator[None]:
    """Keep other runs from training into `out`. In the cache, wait for one that does, which is training it for us."""
    if not is_leader():
        yield
        return
    out.parent.mkdir(parents=True, exist_ok=True)
    lock = out.with_name(f".{out.name}.lock")
    while_waiting = stop_if_abandoned if out.is_relative_to(cache_folder()) else None
    with exclusive(lock, out, while_waiting):
        yield
    with suppress(OSError):  # only once it is released, as Windows demands
        lock.unlink()
