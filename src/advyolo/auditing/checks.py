"""Checks that catch a broken evaluation before its figures are believed."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from advyolo.core.errors import InputError
from advyolo.detectors.handles import Model
from advyolo.engine.experiment import Experiment
from advyolo.engine.scoring import CellResult
from advyolo.metrics.rates import Estimate
from advyolo.results.audit_result import Check

LEAST_IMAGES = 30
_LEAST_MAP50 = {"source": 0.3, "target": 0.1}
_CHANCE = 0.02  # of ASR: where neither takes anything, noise may lead an attack by this much


@dataclass(frozen=True)
class Evidence:
    """`attacks` are the transfer attacks and the controls; `own` are those on one target's own gradients."""

    experiment: Experiment
    sources: Sequence[Model]
    attacks: Sequence[CellResult]
    own: Sequence[CellResult]

    @property
    def targets(self) -> Sequence[Model]:
        return self.experiment.setup.targets

    @property
    def real(self) -> list[CellResult]:
        return [result for result in (*self.attacks, *self.own) if not result.cell.attack.is_control]


class _NotRun(Exception):
    pass


def run_checks(evidence: Evidence) -> list[Check]:
    checks = []
    for name, check in _CHECKS.items():
        try:
            findings = list(check(evidence))
            checks.append(Check(name=name, passed=not findings, findings=findings))
        except _NotRun as reason:
            checks.append(Check(name=name, passed=None, findings=[], note=str(reason)))
    return checks


def _needs(evidence: object, reason: str) -> None:
    if not evidence:
        raise _NotRun(reason)


def _gradients(evidence: Evidence) -> Iterator[str]:
    _needs(evidence.real, "no attack has used gradients")
    for result in evidence.real:
        if broken := result.provenance.broken_gradients:
            yield f"{result.cell.label} had zero or non-finite gradients on {len(broken)} images, such as {broken[0]}."


def _stronger_than_noise(evidence: Evidence) -> Iterator[str]:
    """Where even noise leaves nothing, no attack can beat it, and that is no fault."""
    controls = [result for result in evidence.attacks if result.cell.attack.is_control]
    rated = [
        (result, rate) for result in evidence.real if (rate := Estimate.mean(result.asr.values()).value) is not None
    ]
    _needs(rated, "no attack has an ASR")
    for result, rate in rated:
        peers = [control for control in controls if control.cell.attack.eps == result.cell.attack.eps]
        noise = max((Estimate.mean(peer.asr[name] for name in result.asr).point for peer in peers), default=-1)
        if rate < min(noise - _CHANCE, 0.95):
            yield f"{result.cell.label} removes {rate:.1%} of the mAP, less than noise does ({noise:.1%})."


def _white_box_is_stronger(evidence: Evidence) -> Iterator[str]:
    duels = [
        (name, rival, rival.asr[name].minus(rate)["interval"])
        for own in evidence.own
        for name, rate in own.asr.items()
        for rival in evidence.attacks
        if rival.cell.sources and rival.cell.attack.eps == own.cell.attack.eps and name not in rival.white_box
    ]
    _needs(duels, "it needs a white-box and a transfer attack on one target")
    for name, rival in {name: rival for name, rival, gap in duels if gap and gap[0] > 0.01}.items():
        yield f"{name} falls further under {rival.cell.label} than under its own gradients, which may be masked."


def _sources_are_not_targets(evidence: Evidence) -> Iterator[str]:
    _needs(evidence.sources, "there is no source")
    for source in evidence.sources:
        for target in evidence.targets:
            if source.name != target.name and not target.defence and evidence.experiment.same(source, target):
                yield f"The source {source.name} is the target {target.name}; its ASR is white-box, and not in ATR."


def _are_good(role: str, models: Sequence[Model], experiment: Experiment, so: str) -> Iterator[str]:
    _needs(models, f"there is no {role}")
    for name, result in experiment.clean(models).items():
        # Without labels a model agrees with itself, unless it finds nothing at all.
        if (map50 := result.accuracy.map50 or 0) < _LEAST_MAP50[role]:
            level = f"has an mAP50 of only {map50:.2f}" if experiment.dataset.labelled else "finds nothing"
            yield f"The {role} {name} {level} on the clean images, so {so}."


def _images_are_unseen(evidence: Evidence) -> Iterator[str]:
    experiment = evidence.experiment
    dataset = evidence.experiment.dataset
    models = {
        m.name: m.load(experiment.workers.device) for m in (*evidence.sources, *evidence.targets) if not m.defence
    }
    findings = [
        f"{name} was trained on {seen} of the {len(dataset)} images that are scored."
        for name, detector in models.items()
        if (seen := len(detector.trained_on & set(dataset.image_digests)))
    ]
    with suppress(InputError):  # which says that there is no such split
        if dataset.split in ("train", "trainval", "all") and experiment.setup.origin.open("train", 1).split != "all":
            findings.append(
                f"The split {dataset.split} holds training images, on which detectors do better than in use."
            )
    unknown = [name for name, detector in models.items() if not detector.trained_on]
    _needs(findings or not unknown, f"it is not known what {', '.join(unknown)} saw in training")
    yield from findings


def _enough_images(evidence: Evidence) -> Iterator[str]:
    if (count := len(evidence.experiment.setup.dataset)) < LEAST_IMAGES:
        yield f"The intervals can be trusted from about {LEAST_IMAGES} images, and this audit has {count}."


_CHECKS: dict[str, Callable[[Evidence], Iterator[str]]] = {
    "gradients": _gradients,
    "stronger-than-noise": _stronger_than_noise,
    "white-box-is-stronger": _white_box_is_stronger,
    "sources-are-not-targets": _sources_are_not_targets,
    "sources-are-good": lambda e: _are_good("source", e.sources, e.experiment, "its attacks may be far too weak"),
    "targets-are-good": lambda e: _are_good("target", e.targets, e.experiment, "there is little to lose"),
    "images-are-unseen": _images_are_unseen,
    "enough-images": _enough_images,
}
