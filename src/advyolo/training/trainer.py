"""The training loop. It keeps to a budget of epochs or minutes, skips steps that are not finite, and can resume."""

import io
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from advyolo.core.classes import ClassLink
from advyolo.core.errors import InputError
from advyolo.core.files import write
from advyolo.core.progress import bar, log
from advyolo.core.runtime import stop_if_abandoned
from advyolo.networks.building import Network
from advyolo.training import torchrun
from advyolo.training.crops import Batches, Crops
from advyolo.training.learner import Learner, MakeLearner
from advyolo.training.recipe import Budget, Effort, Recipe
from advyolo.training.shards import Shards

__all__ = ["Budget", "Recipe", "Trainer", "TrainingFailed"]

_GPU_BATCH_FACTOR = 4
_MAX_GRADIENT_NORM = 10.0
_MAX_SKIPPED = 10  # steps beyond a tenth of all, or in a row
_SAVE_SECONDS = 20


class TrainingFailed(InputError):
    """Training could not go on, and no checkpoint was written."""


class Trainer:
    """Trains a network in place. `notes` is for the caller's own state, which is saved and resumed with the rest."""

    def __init__(
        self,
        network: Network,
        recipe: Recipe,
        batches: Batches,
        shards: Shards,
        epoch_pixels: int,
        state_file: Path,
        report: Callable[[float], None],
    ) -> None:
        self.network = network
        self.effort = Effort()
        self.notes: dict[str, Any] = {}
        self._recipe = recipe
        self._batches = batches
        self._shards = shards
        self._epoch_pixels = epoch_pixels
        self._state_file = state_file
        self._report = report
        self._weights = list(network.parameters())
        self._statistics = list(network.buffers())
        self._optimisers = recipe.optimisers.of(network)
        self._rates = [optimiser.defaults["lr"] for optimiser in self._optimisers]
        self._skipped_in_a_row = 0
        if state_file.exists():
            self._resume()
        self._started = time.monotonic() - self.effort.seconds
        self._saved_at = self.effort.seconds

    @classmethod
    @contextmanager
    def open(
        cls,
        network: Network,
        crops: Crops,
        link: ClassLink,
        recipe: Recipe,
        device: torch.device,
        state_file: Path,
        make_learner: MakeLearner = Learner,
        trained_layers: int | None = None,
    ) -> Iterator["Trainer"]:
        """Put the network on the device, and get ready to train it, from `state_file` if that exists.

        With `trained_layers`, only so many of its first layers learn.
        """
        network.to(device, memory_format=torch.channels_last).eval()  # the shards' copies are in training mode
        network.requires_grad_(False)
        for name, weight in network.model[:trained_layers].named_parameters():
            weight.requires_grad_(".dfl." not in name)  # those weights are only the values of the bins
        with (
            bar("training", 1.0) as report,
            closing(Batches(crops, (recipe.seed, torchrun.rank()), torch.get_num_threads())) as batches,
            Shards.open(network, link, recipe, make_learner) as shards,
        ):
            yield cls(network, recipe, batches, shards, crops.pixels, state_file, report)

    @property
    def spent(self) -> float:
        """The share of the budget that has been used."""
        return torchrun.agreed(self._recipe.budget.spent(self.effort))

    @property
    def learners(self) -> list[Learner]:
        """The learner of each shard."""
        return self._shards.learners

    def roll_back(self, weights: dict[str, Tensor]) -> None:
        """Go on from an earlier state of the network, without the momentum that led away from it."""
        self.network.load_state_dict(weights)
        for optimiser in self._optimisers:
            optimiser.state.clear()

    def run(self, until: float = 1.0) -> None:
        """Train until this share of the budget is spent."""
        while (spent := self.spent) < until:
            stop_if_abandoned()
            self._step(spent)
            self.effort.seconds = time.monotonic() - self._started
            if self.effort.seconds - self._saved_at > _SAVE_SECONDS:
                self.save()
            self._report(spent)

    def _step(self, spent: float) -> None:
        """Learn one batch, or leave the network as it was if anything about that batch is not finite."""
        _, side, count = self._recipe.stage(spent)
        # A run of so many epochs must take the same steps on any machine. One that the clock bounds need not.
        if not self._weights[0].is_cpu and self._recipe.budget.epochs is None and self._recipe.batch is None:
            count *= _GPU_BATCH_FACTOR
        step = self.effort.steps
        statistics_before = [buffer.clone() for buffer in self._statistics]
        self._shards.backward(self._batches.of(step, side, count), [self._recipe.seed, torchrun.rank(), step], spent)
        torchrun.average_gradients(self._weights)
        (is_finite,) = self._shards.in_lanes(self._clip_gradients, [_MAX_GRADIENT_NORM])
        self.effort.steps += 1
        self.effort.epochs += torchrun.process_count() * count * side**2 / self._epoch_pixels
        if torchrun.agreed(is_finite):
            self._skipped_in_a_row = 0
            for optimiser, rate in zip(self._optimisers, self._rates, strict=True):
                optimiser.param_groups[0]["lr"] = rate * self._recipe.rate_factor(step, spent)
            self._shards.in_lanes(lambda optimiser: optimiser.step(), self._optimisers)
        else:
            for buffer, before in zip(self._statistics, statistics_before, strict=True):
                buffer.copy_(before)
            self._count_skipped_step()
        for weight in self._weights:
            weight.grad = None

    def _clip_gradients(self, max_norm: float) -> bool:
        """Bound the gradients' norm, and tell whether they and BatchNorm's statistics are finite."""
        norm = torch.nn.utils.clip_grad_norm_(self._weights, max_norm)
        values = torch.cat([norm.flatten(), *(buffer.flatten() for buffer in self._statistics)])
        return bool(values.isfinite().all())

    def _count_skipped_step(self) -> None:
        """Note a step that was not finite, and give up if there have been too many."""
        effort = self.effort
        effort.skipped += 1
        self._skipped_in_a_row += 1
        if self._skipped_in_a_row >= _MAX_SKIPPED or effort.skipped > _MAX_SKIPPED + effort.steps / 10:
            self._state_file.unlink(missing_ok=True)
            raise TrainingFailed(
                f"training diverged: {effort.skipped} of its first {effort.steps} steps were not finite, so it was "
                "stopped and nothing was written; check the model's weights and the labels"
            )

    def save(self) -> None:
        """Write all that is needed to resume."""
        if torchrun.rank() != 0:
            return
        state = {
            "network": self.network.state_dict(),
            "optimisers": [optimiser.state_dict() for optimiser in self._optimisers],
            "effort": asdict(self.effort),
            "notes": self.notes,
        }
        buffer = io.BytesIO()
        torch.save(state, buffer)
        write(self._state_file, buffer.getvalue())
        self._saved_at = self.effort.seconds

    def _resume(self) -> None:
        """Go on from the state that an interrupted training saved."""
        state = torch.load(self._state_file, map_location="cpu", weights_only=True)
        self.network.load_state_dict(state["network"])
        for optimiser, saved in zip(self._optimisers, state["optimisers"], strict=True):
            optimiser.load_state_dict(saved)
        self.effort = Effort(**state["effort"])
        self.notes = state["notes"]
        log.info("resuming training at step %d", self.effort.steps)
