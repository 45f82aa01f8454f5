"""The stages of an audit, in the order in which they run: first what is quick and what matters most."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from advyolo.auditing import attacking, estimates, weather
from advyolo.auditing.attackers.base import Attacker, Untested
from advyolo.auditing.target_audit import TargetAudit
from advyolo.core.progress import log
from advyolo.engine.compute.timing import gflops_of
from advyolo.engine.trained_models import BackgroundTrainer, kept_model
from advyolo.results.knowledge import Obstacle
from advyolo.training.trainer import TrainingFailed

_FIRST_LOOK_GFLOPS = 135  # for one pass of every target over its images: sixteen, for one nano model at 640 px
_FIRST_LOOK_MOST = 16


@dataclass(eq=False)
class Stage:
    """A part of the audit after which there is a whole report. It has a job, and an estimate, for each target."""

    title: str
    jobs: list[Callable[[], None]] = field(default_factory=list)
    estimates: list[Callable[[], float]] = field(default_factory=list)
    needs_training: bool = False

    def run(self) -> None:
        """Do the stage's work. What was computed before costs nothing, so it can be run again after a stop."""
        for job in self.jobs:
            job()

    def seconds(self) -> float:
        """Estimate the time that is left of it, from what has been measured so far."""
        return sum(estimate() for estimate in self.estimates)


def stages(audits: Sequence[TargetAudit], trainer: BackgroundTrainer) -> list[Stage]:
    """List the stages: a first look at a few images, the clean images and the weather, and then each attacker."""
    by_title: dict[str, Stage] = {}

    def add(title: str, job: Callable[[], None], estimate: Callable[[], float]) -> Stage:
        stage = by_title.setdefault(title, Stage(title))
        stage.jobs.append(job)
        stage.estimates.append(estimate)
        return stage

    for audit in audits:
        if images := _first_look_images(audit, audits):
            title = f"a first look at {images} images"
            add(title, partial(_first_look, audit, images), partial(estimates.first_look, audit, images))
    for audit in audits:
        title = "clean images, weather and sensors" if audit.plan.conditions else "clean images"
        add(title, partial(_clean_and_weather, audit), partial(estimates.clean_and_weather, audit))
    for audit in audits:
        for attacker in audit.attackers:
            job = partial(_face, audit, attacker, trainer)
            stage = add(attacker.title, job, partial(estimates.attacker, audit, attacker))
            if attacker.training and not stage.needs_training:
                stage.needs_training = True
                stage.estimates.append(partial(estimates.training, audit, attacker))
    return sorted(by_title.values(), key=lambda stage: stage.needs_training)


def adopt_trained_source(audit: TargetAudit, attacker: Attacker) -> None:
    """Give an attacker the source that it trains, if the run folder already holds that."""
    if attacker.training and not attacker.sources:
        path = kept_model(audit.experiment.root, attacker.training)
        if path.exists():
            attacker.sources = [audit.experiment.setup.model(path, attacker.trained_name)]


def _first_look_images(audit: TargetAudit, audits: Sequence[TargetAudit]) -> int:
    """Choose how many images the first look gets, by the networks' sizes. It gets none if all are hardly more."""
    gflops = sum(
        gflops_of(each.target, each.experiment.workers) * (each.experiment.framing.imgsz / 640) ** 2 for each in audits
    )
    affordable = _FIRST_LOOK_GFLOPS / gflops
    sizes = audit.experiment.sizes
    fitting = [size for size in sizes if size <= min(affordable, _FIRST_LOOK_MOST)]
    images = fitting[-1] if fitting else sizes[0]
    return images if 2 * max(images, affordable) <= sizes[-1] else 0


def _first_look(audit: TargetAudit, images: int) -> None:
    """Measure the weather and the quick attackers on a few images, for a first report."""
    sample = audit.on(images)
    if audit.plan.conditions and not audit.conditions:
        runs = weather.score_conditions(audit, audit.plan.conditions, images)
        audit.conditions = {run.record.id: run for run in runs}
    for attacker in audit.attackers:
        if attacker.in_first_look:
            audit.record_attacks(attacker.attack(sample, audit.plan.headline_eps))


def _clean_and_weather(audit: TargetAudit) -> None:
    weather.measure_clean(audit)
    weather.measure_weather(audit)


def _face(audit: TargetAudit, attacker: Attacker, trainer: BackgroundTrainer) -> None:
    """Let one attacker attack one target. Once those who know most have, make sure of the worst case."""
    if _has_its_sources(audit, attacker, trainer):
        attacking.measure_attacker(audit, attacker)
    others = [each for each in audit.waiting if each is not attacker]
    if not any(each.knows is attacking.most_knowledge_at_hand(audit) for each in others):
        attacking.conclude(audit)
    attacking.combine_all(audit)
    audit.waiting = others


def _has_its_sources(audit: TargetAudit, attacker: Attacker, trainer: BackgroundTrainer) -> bool:
    """Wait for an attacker's training, if it has one. If that fails, the audit goes on without the attacker."""
    if attacker.training is None or attacker.sources:
        return True
    try:
        trainer.finish(attacker.trained_name, attacker.training)
    except TrainingFailed as error:
        log.warning("%s could not be trained, so its attacker is not tested: %s", attacker.trained_name, error)
        reason = f"its source could not be trained ({error})"
        audit.untested[attacker.knows] = Untested(attacker.knows, Obstacle.TRAINING_FAILED, reason)
        return False
    adopt_trained_source(audit, attacker)
    return True
