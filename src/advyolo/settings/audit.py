"""The settings of `advyolo audit`."""

from collections.abc import Mapping
from dataclasses import KW_ONLY
from typing import Annotated, Any

from advyolo.core.errors import InputError, require
from advyolo.core.paths import PathLike
from advyolo.settings import groups
from advyolo.settings.base import settings_class
from advyolo.settings.conforming import Many
from advyolo.settings.option import Option, Section

KNOWLEDGE = ("data", "base", "weights")
_NEED_ATTACKS = ("max_asr", "min_map", "attack", "images_from")


def _recalls_as_texts(given: tuple[Any, ...]) -> tuple[str, ...]:
    """Write each threshold on recall as `X` or `CLASS=X`, whether it came as a number, as text or in a mapping."""
    texts = []
    for item in given:
        if isinstance(item, Mapping):
            texts += [f"{name}={share}" for name, share in item.items()]
        else:
            texts.append(str(item))
    return tuple(texts)


@settings_class
class AuditSettings(groups.EngineSettings):
    """What an audit is asked to do."""

    command = "audit"
    purpose = "face detectors with attackers and weather, and give a verdict"
    example = "--data nwpu --target best.pt --out run"

    data: groups.Data
    target: groups.Targets
    out: groups.RunFolder
    _: KW_ONLY
    source: groups.Sources = Many()
    base: groups.Bases = Many()
    knows: Annotated[
        str, Option("data, base or weights: what the attacker in the verdict knows", "WHAT", choices=KNOWLEDGE)
    ] = "weights"
    minutes: Annotated[float | None, Option("end within this time (default: no limit)", "M")] = None
    dry_run: Annotated[bool, Option("print the plan and stop")] = False

    max_asr: Annotated[
        float | None, Option("the largest share of a target's mAP that an attack may take", "X", Section.GATE)
    ] = None
    min_map: Annotated[float | None, Option("the lowest mAP that an attack may leave", "X", Section.GATE)] = None
    max_condition_asr: Annotated[
        float | None, Option("the largest share of a target's mAP that a condition may take", "X", Section.GATE)
    ] = None
    min_recall: Annotated[
        Many[float | str | Mapping[str, float]],
        Option(
            "the lowest share of the objects that must be found, of all classes or of one",
            "[CLASS=]X",
            Section.GATE,
            standardise=_recalls_as_texts,
        ),
    ] = Many()
    max_false_alarms: Annotated[
        float | None, Option("the most false alarms for an image, on average", "N", Section.GATE)
    ] = None

    attacks: Annotated[bool, Option("run attacks; --no-attacks leaves weather alone", section=Section.ATTACKS)] = True
    attack: Annotated[
        Many[str | groups.Attack],
        Option("a transfer attack (default: auto, and with --full dba-ti-mi-fgsm too)", "NAME", Section.ATTACKS),
    ] = Many()
    eps: Annotated[
        Many[float],
        Option(
            "budgets, in grey levels of 255 (default: 2,4; with --full 1,2,4,8,20)",
            "E",
            Section.ATTACKS,
            commas=True,
            parse=groups.list_of_grey_levels,
        ),
    ] = Many()
    steps: groups.Steps = None
    region: groups.Region = None
    white_box: Annotated[bool, Option("also attack each target by its own gradients", section=Section.ATTACKS)] = True
    wraps: Annotated[
        groups.ModelLike | None,
        Option("the network inside a target that has no gradients, to attack it through", "W", Section.ATTACKS),
    ] = None
    images_from: Annotated[
        Many[PathLike],
        Option("also score the images in this folder, which another tool attacked", "DIR", Section.ATTACKS),
    ] = Many()

    conditions: groups.WithConditions = True
    condition: groups.Conditions = Many()
    sensor: groups.Sensor = "optical"

    full: Annotated[bool, Option("every budget, the paper's method, and full step counts", section=Section.EFFORT)] = (
        False
    )
    every_image: Annotated[bool, Option("use every image, and never a sample", section=Section.EFFORT)] = False
    source_minutes: Annotated[
        float | None, Option("end a source's training this soon (default: by epochs alone)", "M", Section.EFFORT)
    ] = None
    seed: groups.Seed = 0

    defence: groups.Defences = Many()
    confidence: groups.Confidence = groups.CONFIDENCE
    detections: groups.Detections = None
    keep_images: Annotated[bool, Option("write each attack's images as a dataset", section=Section.OUTPUT)] = False

    def check(self) -> None:
        """Refuse values that are out of range, and options that contradict one another."""
        require(self.target, "give at least one --target")
        require(self.conditions or not self.condition, "--condition and --no-conditions contradict each other")
        require(self.attacks or self.conditions, "--no-attacks and --no-conditions leave nothing to audit")
        require(self.conditions or self.max_condition_asr is None, "--max-condition-asr needs conditions")
        require(not (self.region and self.images_from), "--images-from cannot be held to a --region")
        for field, _ in self.given():
            require(self.attacks or field.name not in _NEED_ATTACKS, f"{field.flag} does not go with --no-attacks")
        require(self.minutes is None or self.minutes > 0, "--minutes must be above 0")
        require(self.max_false_alarms is None or self.max_false_alarms >= 0, "--max-false-alarms must be at least 0")
        shares = [self.max_asr, self.min_map, self.max_condition_asr, *self.min_recalls.values()]
        require(all(0 <= (share or 0) <= 1 for share in shares), "thresholds are fractions, 0 to 1")

    @property
    def min_recalls(self) -> dict[str | None, float]:
        """The thresholds on recall, by class. The one for all classes together is under None."""
        found: dict[str | None, float] = {}
        for text in map(str, self.min_recall):
            name, _, share = text.rpartition("=")
            key = name.strip() or None
            require(key not in found, f"--min-recall {text}: there already is one for {key or 'all classes'}")
            try:
                found[key] = float(share)
            except ValueError:
                raise InputError(f"--min-recall {text}: expected X or CLASS=X, such as 0.8 or ship=0.9") from None
        return found
