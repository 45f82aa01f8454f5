"""Running the checks on one target's audit, including those that have to look at a model or at the images."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from advyolo.attacks.soundness import check_attack
from advyolo.auditing import stopping
from advyolo.auditing.attackers.base import Attacker
from advyolo.auditing.target_audit import TargetAudit
from advyolo.core.errors import InputError
from advyolo.core.runtime import stopping_at
from advyolo.detectors.handles import Model
from advyolo.engine.experiment import Experiment
from advyolo.judge import checks
from advyolo.judge.checks import CheckName, NotRun, Outcome
from advyolo.judge.evidence import Evidence
from advyolo.judge.measurement import AttackMeasurement

_TESTED_IMAGES = 6
_TRAINING_SPLITS = ("train", "trainval", "all")


def run_checks(audit: TargetAudit) -> dict[CheckName, Outcome]:
    """Give the outcome of every check, from what has been measured so far."""
    evidence = audit.evidence()
    only_if_needed = NotRun("the attack is tested only before a favourable verdict or a passed gate")
    return {
        CheckName.GRADIENTS: _gradients(audit),
        **{name: audit.attack_tests.get(name, only_if_needed) for name in checks.ATTACK_TESTS},
        CheckName.WITHIN_BUDGET: checks.within_budget(evidence),
        CheckName.STRONGER_THAN_NOISE: checks.stronger_than_noise(evidence),
        CheckName.WHITE_BOX_IS_STRONGER: checks.white_box_is_stronger(evidence),
        CheckName.SOURCES_ARE_NOT_TARGETS: _sources_are_not_targets(audit),
        CheckName.SOURCES_ARE_GOOD: _sources_are_good(audit, evidence),
        CheckName.TARGETS_ARE_GOOD: checks.target_is_good(evidence),
        CheckName.IMAGES_ARE_UNSEEN: _images_are_unseen(audit),
        CheckName.ENOUGH_IMAGES: checks.enough_images(evidence),
    }


def score_sources(audit: TargetAudit, attacker: Attacker) -> None:
    """Record the clean mAP50 of an attacker's sources, for the check that they are good."""
    for source in attacker.sources:
        sample = audit.experiment.on(audit.steps(stopping.SIDE_FIGURE)[0])
        audit.source_map50[source] = sample.clean([source])[source.name].accuracy.map50 or 0


def test_attack(audit: TargetAudit, attacker: Attacker) -> None:
    """Test that an attacker's gradients really steer the detectors that they come from, and record the findings."""
    sample = audit.on(audit.steps(stopping.SIDE_FIGURE)[0])
    seed = audit.plan.settings.seed
    findings: dict[str, list[str]] = {name: [] for name in checks.ATTACK_TESTS}
    for model in attacker.gradient_models():
        decided_by = "attack test", model.identity, seed, sample.confidence, sample.workers.precision
        for name, finding in sample.kept(partial(_test_gradients, sample, model, seed), *decided_by).items():
            if finding:
                findings[name].append(f"{model.name}: {finding}")
    if audit.target.wraps and audit.target in attacker.gradient_models():
        findings[CheckName.GRADIENTS_PREDICT_OUTPUT] += _wraps_another_network(audit)
    audit.attack_tests = findings


def attacks_from(audit: TargetAudit, sources: Sequence[Model]) -> list[AttackMeasurement]:
    """List the measurements of the attacks that any of these sources made."""
    names = {source.name for source in sources}
    return [audit.baselines.of_cell(run.cell) for run in audit.attacks.values() if names & set(run.cell.sources)]


def _wraps_another_network(audit: TargetAudit) -> list[str]:
    """Guard against a `--wraps` that is not the network inside the target, so that its gradients are another's."""
    if audit.target.wraps_truly(audit.experiment.workers.device):
        return []
    return [f"{audit.target.name}: --wraps does not give its own detections; name the network that it really runs."]


def _test_gradients(experiment: Experiment, model: Model, seed: int) -> dict[str, str | None]:
    """Run the tests of an attack on one model, on the first few images in which it finds objects."""
    found = experiment.clean([model])[model.name].found
    samples = [sample for sample, count in zip(experiment.truth(model).samples, found, strict=True) if count]
    samples = samples[:_TESTED_IMAGES]
    if not samples:
        return dict.fromkeys(checks.ATTACK_TESTS, "it finds no object on which an attack could be tested.")
    device = experiment.workers.device
    (source,) = experiment.setup.linked_sources([model])
    images = [experiment.framing.pixels(sample) for sample in samples]
    objects = [experiment.framing.boxes(sample) for sample in samples]
    experiment.workers.check_deadline()
    with stopping_at(experiment.workers.deadline):
        return check_attack(model.load(device), source, images, objects, seed=seed, confidence=experiment.confidence)


def _gradients(audit: TargetAudit) -> Outcome:
    """Guard against gradients that were all zero, or not finite."""
    runs = [run for run in audit.attacks.values() if run.cell.is_ours]
    if not runs:
        return NotRun("no attack has used gradients")
    return [
        f"{run.variant.label} had zero or non-finite gradients on {len(run.broken_gradients)} images, "
        f"such as {run.broken_gradients[0]}."
        for run in runs
        if run.broken_gradients
    ]


def _sources_are_not_targets(audit: TargetAudit) -> Outcome:
    """Guard against a transfer figure that is really white-box, since a source is the target under another name."""
    if not audit.source_map50:
        return NotRun("there is no source")
    target = audit.undefended
    return [
        f"The source {source.name} is the target {target.name}; its ASR is white-box, and not in ATR."
        for source in audit.source_map50
        if source.name != target.name and audit.experiment.same(source, target)
    ]


def _sources_are_good(audit: TargetAudit, evidence: Evidence) -> Outcome:
    """Guard against sources too poor to attack from."""
    if not audit.source_map50:
        return NotRun("there is no source")
    findings = []
    for source, map50 in audit.source_map50.items():
        findings += checks.findings_on_source(source.name, map50, evidence, attacks_from(audit, [source]))
    return findings


def _images_are_unseen(audit: TargetAudit) -> Outcome:
    """Guard against scoring training images, on which a detector does better than in use."""
    setup = audit.experiment.setup
    dataset = setup.dataset
    findings = []
    unknown = []
    for model in [*audit.source_map50, audit.undefended]:
        trained_on = model.load(setup.workers.device).trained_on
        if not trained_on:
            unknown.append(model.name)
        elif seen := len(trained_on.intersection(dataset.image_digests)):
            findings.append(f"{model.name} was trained on {seen} of the {len(dataset)} images that are audited.")
    with suppress(InputError):  # which says that there is no training split
        if dataset.split in _TRAINING_SPLITS and setup.origin.open("train", 1).split != "all":
            findings.append(
                f"The split {dataset.split} holds training images, on which detectors do better than in use."
            )
    if unknown and not findings:
        return NotRun(f"it is not known what {', '.join(unknown)} saw in training")
    return findings
