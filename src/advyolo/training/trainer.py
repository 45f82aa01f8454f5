"""The training loop: growing crops, a budget of epochs or minutes, resumable, on one process or under torchrun."""

import io
import math
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, distributed

from advyolo.core.boxes import Boxes
from advyolo.core.classes import ClassLink
from advyolo.core.errors import require
from advyolo.core.files import write
from advyolo.core.progress import bar, log
from advyolo.core.runtime import fast_dtype, stop_if_abandoned
from advyolo.detectors.base import as_batch
from advyolo.networks.building import Network
from advyolo.networks.loss import TrainingLoss
from advyolo.training.crops import Batches, Crops
from advyolo.training.muon import Optimisers

# Until this share of the budget: the crop's side at an input size of 640, and crops in a batch.
_STAGES = ((0.35, 192, 16), (0.85, 256, 12), (1, 448, 6))
_GPU_BATCHES = 4
_DECAY_SHARE = 0.7
_SAVE_SECONDS = 20

Adversary = Callable[[Network, Tensor, Sequence[Boxes], ClassLink, np.random.Generator], Tensor]


@dataclass(frozen=True)
class Budget:
    """Training ends at whichever comes first. An epoch is as many pixels of crops as the training images hold."""

    epochs: float | None = None
    minutes: float | None = None

    def __post_init__(self) -> None:
        limits = [limit for limit in (self.epochs, self.minutes) if limit is not None]
        require(limits and all(0 < limit < math.inf for limit in limits), "epochs and minutes must be above 0")

    def spent(self, effort: "Effort") -> float:
        return max(effort.epochs / (self.epochs or math.inf), effort.seconds / 60 / (self.minutes or math.inf))


@dataclass
class Effort:
    steps: int = 0
    epochs: float = 0.0
    seconds: float = 0.0


@dataclass(frozen=True)
class Recipe:
    budget: Budget
    imgsz: int = 640
    seed: int = 0
    batch: int | None = None
    rate: float = 1.0
    stages: tuple[tuple[float, int, int], ...] = _STAGES
    warm_up: int = 60  # steps
    optimisers: Optimisers = Optimisers()  # noqa: RUF009 (frozen)

    def __post_init__(self) -> None:
        require(32 <= self.imgsz <= 8192, f"--imgsz should be from 32 to 8192, not {self.imgsz}")
        require(self.seed >= 0, "--seed must not be negative")
        require(self.batch is None or self.batch > 1, "--batch must be at least 2 in training")


def fit(
    network: Network,
    crops: Crops,
    link: ClassLink,
    recipe: Recipe,
    device: torch.device,
    state_file: Path,
    adversary: Adversary | None = None,
) -> Effort:
    """Train in place, from `state_file` if it exists. An `adversary` perturbs each batch before it is learnt."""
    rank, world = (distributed.get_rank(), distributed.get_world_size()) if distributed.is_initialized() else (0, 1)
    network.to(device, memory_format=torch.channels_last).train()
    for name, weight in network.named_parameters():
        weight.requires_grad_(".dfl." not in name)
    loss_of = TrainingLoss(network)
    steppers = recipe.optimisers.of(network)
    rates = [stepper.defaults["lr"] * recipe.rate for stepper in steppers]
    effort = _restore(state_file, network, steppers) if state_file.exists() else Effort()
    started = time.monotonic() - effort.seconds
    saved_at = effort.seconds
    with (
        bar("training", 1.0) as report,
        closing(Batches(crops, (recipe.seed, rank), torch.get_num_threads())) as batches,
    ):
        while (spent := _agreed(recipe.budget.spent(effort), device)) < 1:
            stop_if_abandoned()
            side, count = _stage(spent, recipe, device)
            pixels, objects = batches.of(effort.steps, side, count)
            images = as_batch(pixels, device).div_(255)
            if adversary is not None:
                images = adversary(
                    network, images, objects, link, np.random.default_rng([recipe.seed, rank, effort.steps])
                )
            with mixed_precision(device):
                raw = network(images)
            loss_of(raw, [boxes.relabelled(link.from_data) for boxes in objects], images, link).backward()
            _average_gradients(network)
            torch.nn.utils.clip_grad_norm_(network.parameters(), 10.0)
            schedule = min((effort.steps + 1) / recipe.warm_up, 1) * min((1 - spent) / _DECAY_SHARE, 1)
            for stepper, rate in zip(steppers, rates, strict=True):
                stepper.param_groups[0]["lr"] = rate * schedule
                stepper.step()
                stepper.zero_grad()
            effort.steps += 1
            effort.epochs += world * count * side**2 / crops.pixels
            effort.seconds = time.monotonic() - started
            if rank == 0 and effort.seconds - saved_at > _SAVE_SECONDS:
                _store(state_file, network, steppers, effort)
                saved_at = effort.seconds
            report(spent)
    network.eval()
    return effort


def mixed_precision(device: torch.device) -> AbstractContextManager[object]:
    """Without its cache of cast weights, which inside another autocast would outlive the optimiser's steps."""
    dtype = fast_dtype(device)
    return nullcontext() if dtype == torch.float32 else torch.autocast(device.type, dtype, cache_enabled=False)


def _stage(spent: float, recipe: Recipe, device: torch.device) -> tuple[int, int]:
    _, side, count = next(stage for stage in recipe.stages if spent < stage[0])
    if device.type != "cpu" and recipe.budget.epochs is None:  # epochs must mean the same steps on any machine
        count *= _GPU_BATCHES
    return max(64, 32 * round(side * recipe.imgsz / 640 / 32)), recipe.batch or count


def _agreed(spent: float, device: torch.device) -> float:
    """Processes have different clocks, but must change stage and stop together."""
    if not distributed.is_initialized():
        return spent
    shared = torch.tensor(spent, dtype=torch.float64, device=device)
    distributed.broadcast(shared, 0)
    return float(shared)


def _average_gradients(network: Network) -> None:
    if distributed.is_initialized():
        gradients = [weight.grad for weight in network.parameters() if weight.grad is not None]
        flat = torch.cat([gradient.flatten() for gradient in gradients]) / distributed.get_world_size()
        distributed.all_reduce(flat)
        for gradient, mean in zip(gradients, flat.split([g.numel() for g in gradients]), strict=True):
            gradient.copy_(mean.view(gradient.shape))


def _store(path: Path, network: Network, steppers: list[torch.optim.Optimizer], effort: Effort) -> None:
    buffer = io.BytesIO()
    torch.save([network.state_dict(), [stepper.state_dict() for stepper in steppers], asdict(effort)], buffer)
    write(path, buffer.getvalue())


def _restore(path: Path, network: Network, steppers: list[torch.optim.Optimizer]) -> Effort:
    weights, states, effort = torch.load(path, map_location="cpu", weights_only=True)
    network.load_state_dict(weights)
    for stepper, state in zip(steppers, states, strict=True):
        stepper.load_state_dict(state)
    log.info("resuming training at step %d", effort["steps"])
    return Effort(**effort)
