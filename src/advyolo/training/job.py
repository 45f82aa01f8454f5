"""Training a checkpoint once: resumed after a kill, and recognised when it is already done."""

import math
import os
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from torch import distributed

from advyolo.core.boxes import Array, Boxes, Size
from advyolo.core.classes import ClassLink, ClassMap
from advyolo.core.errors import InputError, require
from advyolo.core.files import cache_folder, digest, exclusive
from advyolo.core.keys import Key
from advyolo.core.pixels import fitted, resize
from advyolo.core.process import is_leader
from advyolo.core.progress import track
from advyolo.core.runtime import stop_if_abandoned
from advyolo.datasets.dataset import Dataset, Sample
from advyolo.datasets.framing import Framing
from advyolo.detectors.handles import open_models
from advyolo.networks import backbones, building, checkpoints, upstream
from advyolo.networks.checkpoints import Checkpoint, Stored, weights_digest
from advyolo.networks.warm_start import give_plain_head, warm_start
from advyolo.training.crops import Crops
from advyolo.training.hardening import Hardener
from advyolo.training.trainer import Recipe, fit

_CPU = torch.device("cpu")
_TRAINABLE_HEADS = ("Detect", "v10Detect", "OBB", "OBB26")


@dataclass(frozen=True)
class Training:
    """`model` is a name to build, starting from `weights` if there are any, or a checkpoint to go on from.

    With `new_head`, that checkpoint may be of any task and classes, and becomes a plain detector of the dataset's.
    """

    model: str | Stored
    dataset: Dataset
    recipe: Recipe
    weights: tuple[Stored, ...] = ()
    tile: bool | None = None
    hardener: Hardener | None = None
    class_map: ClassMap = ClassMap()  # noqa: RUF009 (frozen)
    new_head: bool = False

    @property
    def framing(self) -> Framing:
        return Framing.choose(self.dataset, self.recipe.imgsz, self.tile)

    @cached_property
    def key(self) -> Key:
        model = building.canonical(self.model) if isinstance(self.model, str) else weights_digest(self.model)
        settings = self.recipe, self.framing, self.hardener, self.class_map, self.new_head
        return Key.of("training", model, self.dataset.digest, settings, [*map(weights_digest, self.weights)])

    @property
    def cached_path(self) -> Path:
        name = building.canonical(self.model) if isinstance(self.model, str) else f"from-{_file_name(self.model)}"
        return cache_folder() / "models" / self.key[:16] / f"{name.removesuffix('.pt')}.pt"

    @property
    def epoch_pixels(self) -> int:
        return sum(map(math.prod, map(partial(_size, self.framing), self.dataset.samples)))

    def run(self, out: Path, device: torch.device) -> dict[str, Any]:
        """Write the checkpoint unless `out` is already this one, and return its record of training."""
        if out.exists():
            return _finished(out, self.key)
        checkpoint, link = self.start()
        out.parent.mkdir(parents=True, exist_ok=True)
        state, lock = (out.with_name(f".{out.name}.{suffix}") for suffix in (f"{self.key[:16]}.resume", "lock"))
        # In the cache, another run may be training it for us.
        waiting = stop_if_abandoned if out.is_relative_to(cache_folder()) else None
        with _torchrun(device) as device, exclusive(lock, out, waiting) if is_leader() else nullcontext():
            if out.exists():
                return _finished(out, self.key)
            prepared = map(partial(_prepared, self.framing), self.dataset.samples)
            with closing(Crops(track(prepared, "decoding images", len(self.dataset)))) as crops:
                effort = fit(checkpoint.network, crops, link, self.recipe, device, state, self.hardener)
            finite = all(weight.isfinite().all() for weight in checkpoint.network.parameters())
            require(finite, f"{out}: training diverged, so nothing was written; try another --seed")
            images = sorted({*checkpoint.training.get("images", ()), *self.dataset.image_digests})
            checkpoint.imgsz = self.recipe.imgsz
            checkpoint.training |= {**asdict(effort), "key": self.key, "images": images}
            if not is_leader():
                return checkpoint.training
            free = out.with_stem(f"{out.stem}-{uuid.uuid4().hex[:6]}") if out.exists() else out
            checkpoints.save(checkpoint, free)
            state.unlink(missing_ok=True)
        with suppress(OSError):  # only once it is released, as Windows demands
            lock.unlink()
        require(free == out, f"{out}: appeared during training and was left alone; the new checkpoint is {free}")
        return checkpoint.training

    def start(self) -> tuple[Checkpoint, ClassLink]:
        """The network before training, and its classes against the data's."""
        names = self.dataset.names
        if isinstance(self.model, str):
            return self._built(building.canonical(self.model), self.weights), ClassLink(names, names)
        (handle,) = open_models([self.model], _CPU, self.class_map)
        checkpoint = checkpoints.load(self.model)
        head = checkpoint.network.model[-1]
        link = handle.link(names, _CPU)
        heads = isinstance(head, upstream.Detect) if self.new_head else type(head).__name__ in _TRAINABLE_HEADS
        require(checkpoint.model or heads, f"{handle.where}: a {type(head).__name__} head cannot be trained here")
        fused = isinstance(head, upstream.Detect) and checkpoint.network.is_fused()
        require(not fused, f"{handle.where}: is fused, as a model is once it has predicted; load it afresh")
        if not self.new_head:
            handle.check_classes(self.dataset, _CPU)
            return checkpoint, link
        if checkpoint.model not in (None, *building.STOCK):  # ours are stored by name, and must be what that builds
            return self._built(str(checkpoint.model), (self.model,)), ClassLink(names, names)
        with self._seeded("head"):
            give_plain_head(checkpoint.network, link)
        training = {"images": checkpoint.training.get("images", []), "base": _file_name(self.model)}
        return Checkpoint(checkpoint.network, None, training=training), ClassLink(names, names)

    def _built(self, name: str, donors: tuple[Stored, ...]) -> Checkpoint:
        with self._seeded(name):
            network = building.build(name, self.dataset.names)
        seen: set[str] = set()
        for origin in donors:
            if backbones.is_backbone(origin):
                wanted = backbones.model_for(origin)
                require(wanted == name, f"{origin}: is a backbone for --model {wanted}, not for {name}")
                network.model[0].learn_from(origin)
                continue
            donor = checkpoints.load(origin)
            warm_start(network, donor.network, origin if isinstance(origin, Path) else "the loaded model")
            seen.update(donor.training.get("images", ()))
        base = {"base": _file_name(donors[0])} if donors else {}
        return Checkpoint(network, name, training={"images": sorted(seen), **base})

    @contextmanager
    def _seeded(self, name: str) -> Iterator[None]:
        """With the name, or models of one skeleton would start alike, which flatters transfer between them."""
        with building.drawing, torch.random.fork_rng([]):
            torch.manual_seed(int(digest([name, self.recipe.seed])[:15], 16))
            yield


def _file_name(origin: Stored) -> str:
    if backbones.is_backbone(origin):  # the hub names its folders by a hash
        return backbones.model_for(origin)
    return Path(origin if isinstance(origin, Path) else getattr(origin, "ckpt_path", None) or "base.pt").name


def _finished(out: Path, key: str) -> dict[str, Any]:
    refusal = f"{out}: already exists, and is not the result of this training; remove it or choose another --out"
    try:
        training = checkpoints.load(out).training
    except InputError as error:
        raise InputError(refusal) from error
    require(training.get("key") == key, refusal)
    return training


def _size(framing: Framing, sample: Sample) -> Size:
    """That at which the detector will see the image."""
    return sample.image.size if framing.is_tiled(sample) else fitted(sample.image.size, framing.imgsz)


def _prepared(framing: Framing, sample: Sample) -> tuple[Array, Boxes]:
    stop_if_abandoned()
    size = _size(framing, sample)
    return resize(sample.image.read(), size), sample.boxes.resized(sample.image.size, size)


@contextmanager
def _torchrun(device: torch.device) -> Iterator[torch.device]:
    if "LOCAL_RANK" not in os.environ or distributed.is_initialized():
        yield device
        return
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield device
    finally:
        distributed.destroy_process_group()
