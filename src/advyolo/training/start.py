"""The network that a training starts from: one built by name, or a checkpoint with its own head or a new one."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch

from advyolo.core.classes import ClassLink, ClassMap
from advyolo.core.errors import require
from advyolo.core.files import digest
from advyolo.datasets.dataset import Dataset
from advyolo.detectors.handles import Model, open_models
from advyolo.networks import backbones, building, checkpoints, upstream
from advyolo.networks.checkpoints import Checkpoint, Stored
from advyolo.networks.warm_start import give_plain_head, warm_start

_CPU = torch.device("cpu")
_TRAINABLE_HEADS = ("Detect", "v10Detect", "OBB", "OBB26")


def built(name: str, classes: Sequence[str], donors: Sequence[Stored], seed: int) -> Checkpoint:
    """Build a network by name, and copy into it what the `donors`, checkpoints or backbones, have learnt."""
    with _seeded(name, seed):
        network = building.build(name, classes)
    images_seen: set[str] = set()
    for origin in donors:
        if backbones.is_backbone(origin):
            wanted = backbones.model_for(origin)
            require(wanted == name, f"{origin}: is a backbone for --model {wanted}, not for {name}")
            network.model[0].learn_from(origin)
        else:
            donor = checkpoints.load(origin)
            warm_start(network, donor.network, origin if isinstance(origin, Path) else "the loaded model")
            images_seen.update(donor.training.get("images", ()))
    checkpoint = Checkpoint(network, name, training={"images": sorted(images_seen)})
    if donors:
        checkpoint.training["base"] = file_name(donors[0])
    return checkpoint


def with_own_head(origin: Stored, dataset: Dataset, class_map: ClassMap) -> tuple[Checkpoint, ClassLink]:
    """Load a detector that has the dataset's classes, and give its classes against those."""
    model, checkpoint = _load_unfused(origin, class_map)
    head = type(checkpoint.network.model[-1]).__name__
    require(checkpoint.model or head in _TRAINABLE_HEADS, f"{model.where}: a {head} head cannot be trained here")
    model.check_classes(dataset, _CPU)
    return checkpoint, model.link(dataset.names, _CPU)


def with_new_head(origin: Stored, classes: Sequence[str], class_map: ClassMap, seed: int) -> Checkpoint:
    """Load a checkpoint of any task and classes, and make it a plain detector of these classes."""
    model, checkpoint = _load_unfused(origin, class_map)
    if checkpoint.model not in (None, *building.STOCK):  # ours are stored by name, and must be what that name builds
        return built(str(checkpoint.model), classes, [origin], seed)
    head = checkpoint.network.model[-1]
    require(isinstance(head, upstream.Detect), f"{model.where}: a {type(head).__name__} head cannot be trained here")
    with _seeded("head", seed):
        give_plain_head(checkpoint.network, model.link(classes, _CPU))
    record = {"images": checkpoint.training.get("images", []), "base": file_name(origin)}
    return Checkpoint(checkpoint.network, None, training=record)


def file_name(origin: Stored) -> str:
    """Name the file that these weights came from."""
    if backbones.is_backbone(origin):  # the hub names its folders by a hash
        return backbones.model_for(origin)
    if isinstance(origin, Path):
        return origin.name
    return Path(getattr(origin, "ckpt_path", None) or "base.pt").name


def _load_unfused(origin: Stored, class_map: ClassMap) -> tuple[Model, Checkpoint]:
    """Open weights both as a detector, which checks them, and as a checkpoint that can be trained."""
    (model,) = open_models([origin], _CPU, class_map)
    checkpoint = checkpoints.load(origin)
    fused = isinstance(checkpoint.network.model[-1], upstream.Detect) and checkpoint.network.is_fused()
    require(not fused, f"{model.where}: is fused, as a model is once it has predicted; load it afresh")
    return model, checkpoint


@contextmanager
def _seeded(name: str, seed: int) -> Iterator[None]:
    """Seed the first weights. The name counts too, or models of one skeleton would start alike and flatter transfer."""
    with building.drawing, torch.random.fork_rng([]):
        torch.default_generator.manual_seed(int(digest([name, seed])[:15], 16))
        yield
