"""Hardening one detector: training, watching for collapse, and choosing the result on held-out images."""

import copy
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from advyolo.core.classes import ClassLink
from advyolo.core.progress import log
from advyolo.detectors.base import Detector
from advyolo.detectors.handles import open_models
from advyolo.networks.building import Network
from advyolo.networks.checkpoints import Checkpoint
from advyolo.results.hardening import HeldOutRecord
from advyolo.training import torchrun
from advyolo.training.crops import Crops
from advyolo.training.hardening import guard, held_out, recipes
from advyolo.training.hardening.guard import Accuracy, Snapshot, Weights
from advyolo.training.hardening.held_out import HeldOut
from advyolo.training.hardening.learner import RAMP_SHARE, Against, HardeningLearner
from advyolo.training.job import Training, state_file_of
from advyolo.training.recipe import Budget, Effort
from advyolo.training.sources import enough_of
from advyolo.training.trainer import Trainer

_MAX_IMAGES = 2000
_RECOVERY_SHARE = 0.1  # of a budget against attacks, which is kept for winning back clean accuracy
_CHOOSING_COST = 3  # the usual time to choose, as a multiple of the time to measure the original
_COLLAPSE_CHECKS = 8
_COLLAPSED_BELOW = 0.3  # of the strength of a thorough attack
_PROBE_CROPS = 8
_MAX_ATTACK_STEPS = 4


class NothingHelps(Exception):
    """No candidate was better than the original within the allowance, so nothing was written."""

    def __init__(self, record: dict[str, Any]) -> None:
        super().__init__("nothing within the allowance helps")
        self.record = record


@dataclass(frozen=True, kw_only=True)
class Hardening(Training):
    """A training whose result may lose at most the share `max_clean_drop` of the clean mAP on held-out images.

    `run` raises `NothingHelps` if there is no such result. The training is then kept, for a run that allows more.
    """

    make_learner: Against
    max_clean_drop: float

    def _key_parts(self) -> list[Any]:
        """List what decides the weights."""
        return [*super()._key_parts(), self.max_clean_drop]

    def _state_file(self, out: Path) -> Path:
        """Name the file from which training resumes, which is the same whatever the allowance."""
        return state_file_of(out, replace(self, max_clean_drop=0).key)

    def _train(self, checkpoint: Checkpoint, link: ClassLink, device: torch.device, state_file: Path) -> dict[str, Any]:
        """Harden the checkpoint's network in place, and return what there is to record of that."""
        started = time.monotonic()
        network = checkpoint.network.to(device)
        # Against the clock, decoding all of a large dataset would take the time that is meant for learning.
        dataset = self.dataset if self.recipe.budget.epochs else enough_of(self.dataset, _MAX_IMAGES)
        to_learn, to_hold = held_out.split(dataset, self.recipe.seed)
        images = HeldOut(map(self._decoded, to_hold), self.recipe.imgsz, link, device)
        gauge = _Gauge(self, copy.deepcopy(network), images, device)
        original = Snapshot("original", _weights_of(network))
        measuring_since = time.monotonic()
        before = Accuracy(gauge.clean_map(original.weights), gauge.changed_maps(original.weights))
        seconds_to_choose = _CHOOSING_COST * (time.monotonic() - measuring_since)

        with self._crops(to_learn) as crops:
            budget = _less_seconds(self.recipe.budget, time.monotonic() - started + seconds_to_choose)
            effort, collapses = self._harden(network, crops, link, budget, images, state_file)
            snapshots = [Snapshot("hardened", _weights_of(network))]
            unblended_map = gauge.clean_map(snapshots[0].weights)
            if self.make_learner.eps is not None and unblended_map < (1 - self.max_clean_drop) * before.clean:
                log.info("that cost too much clean accuracy, so training goes on briefly without attacks")
                effort += self._recover(network, crops, link, budget, state_file.with_suffix(".recovery"))
                snapshots.append(Snapshot("recovered", _weights_of(network)))

        log.info("choosing the result on %d held-out images", len(images.images))
        choice = guard.choose([*snapshots, original], before, self.max_clean_drop, gauge.clean_map, gauge.changed_maps)
        summary = HeldOutRecord(
            images=len(images.images), collapses=collapses, unblended_map=unblended_map, before=before.by_name()
        )
        record = asdict(effort) | {"hardening": summary}
        if choice is None:
            raise NothingHelps(record)
        summary.update(shares=choice.shares, after=choice.accuracy.by_name())
        network.load_state_dict(choice.weights)
        _compact(network)
        return record

    def _harden(
        self, network: Network, crops: Crops, link: ClassLink, budget: Budget, images: HeldOut, state_file: Path
    ) -> tuple[Effort, int]:
        """Train on changed crops, and return the effort and the number of collapses."""
        against = self.make_learner
        if against.eps is not None:
            budget = budget.part(1 - _RECOVERY_SHARE)
        recipe = replace(self.recipe, budget=budget)
        device = next(network.parameters()).device
        with Trainer.open(network, crops, link, recipe, device, state_file, against, against.trained_layers) as trainer:
            if against.eps is None:
                trainer.run()
            else:
                _run_watching_for_collapse(trainer, images)
            trainer.save()  # so that a run which allows more need not train again
        return trainer.effort, trainer.notes.get("collapses", 0)

    def _recover(self, network: Network, crops: Crops, link: ClassLink, budget: Budget, state_file: Path) -> Effort:
        """Train briefly on clean crops, for a snapshot to blend with that is nearer than the original."""
        recipe = recipes.recovery(self.recipe, budget.part(_RECOVERY_SHARE))
        device = next(network.parameters()).device
        with Trainer.open(network, crops, link, recipe, device, state_file) as trainer:
            trainer.run()
        state_file.unlink(missing_ok=True)
        return trainer.effort


class _Gauge:
    """Measures weights on the held-out images, in a spare copy of the network. Under torchrun, all get one answer."""

    def __init__(self, hardening: Hardening, spare: Network, images: HeldOut, device: torch.device) -> None:
        self._hardening = hardening
        self._spare = spare
        self._images = images
        self._device = device

    def clean_map(self, weights: Weights) -> float:
        """Measure the mAP on clean images."""
        return torchrun.agreed(self._images.clean_map(self._detector(weights)))

    def changed_maps(self, weights: Weights) -> dict[str, float]:
        """Measure the mAP under each kind of change that hardening is against."""
        against = self._hardening.make_learner
        detector = self._detector(weights)
        maps = {}
        if against.weather is not None:
            maps["weather"] = self._images.weather_map(detector, against.weather)
        if against.eps is not None:
            maps["attacks"] = self._images.attacked_map(detector, against.eps)
        return torchrun.agreed(maps)

    def _detector(self, weights: Weights) -> Detector:
        """Make a detector of these weights, as an audit would of their file."""
        self._spare.load_state_dict(weights)
        (model,) = open_models([self._spare], self._device, self._hardening.class_map, self._hardening.recipe.imgsz)
        return model.load(self._device)


def _run_watching_for_collapse(trainer: Trainer, images: HeldOut) -> None:
    """Train to the end. Whenever the quick attack has stopped working, go back, and go on with one of more steps."""
    learners = cast(list[HardeningLearner], trainer.learners)
    notes = trainer.notes
    notes.setdefault("collapses", 0)
    notes.setdefault("attack_steps", 1)
    for check_at in np.linspace(RAMP_SHARE, 1, _COLLAPSE_CHECKS + 1)[1:]:
        if trainer.spent >= check_at:  # before an interruption, or in one long step
            continue
        for learner in learners:
            learner.attack_steps = notes["attack_steps"]
        trainer.run(until=check_at)
        strength = torchrun.agreed(learners[0].attack_strength(images.crops[:_PROBE_CROPS]))
        log.debug("at %.0f%%, the quick attack has %.2f of a thorough one's strength", 100 * check_at, strength)
        if strength >= _COLLAPSED_BELOW:
            notes["last_sound"] = _weights_of(trainer.network)
            continue
        notes["collapses"] += 1
        notes["attack_steps"] = min(notes["attack_steps"] + 1, _MAX_ATTACK_STEPS)
        if "last_sound" in notes:
            trainer.roll_back(notes["last_sound"])
        log.warning(
            "training collapsed: the detector learnt to fool the quick attack, but not a thorough one; "
            "going on from its last sound state, with attacks of %d steps",
            notes["attack_steps"],
        )


def _weights_of(network: Network) -> Weights:
    """Copy a network's weights and statistics."""
    return {key: value.clone() for key, value in network.state_dict().items()}


def _compact(network: Network) -> None:
    """Lay a network out so that its checkpoint is no larger than the original's."""
    network.cpu()
    if all(value.abs().max() < torch.finfo(torch.float16).max for value in network.state_dict().values()):
        network.half()  # as Ultralytics stores its own
    # Each block of memory costs 200 bytes in the file. Keeping these counters in one pays for our record of training.
    norms = [layer for layer in network.modules() if getattr(layer, "num_batches_tracked", None) is not None]
    counters = torch.tensor([int(layer.num_batches_tracked) for layer in norms])
    for layer, counter in zip(norms, counters, strict=True):
        layer.num_batches_tracked = counter


def _less_seconds(budget: Budget, seconds: float) -> Budget:
    """Take the time for other work off a budget of minutes, but leave training at least half."""
    if budget.minutes is None:
        return budget
    return replace(budget, minutes=max(budget.minutes - seconds / 60, budget.minutes / 2))
