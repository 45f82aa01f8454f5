"""The settings of `advyolo evaluate`."""

from dataclasses import KW_ONLY

from advyolo.core.errors import require
from advyolo.settings import groups
from advyolo.settings.base import settings_class
from advyolo.settings.conforming import Many


@settings_class
class EvaluateSettings(groups.EngineSettings):
    """Which detectors to score, and on what."""

    command = "evaluate"
    purpose = "score detectors, or files of their results, on any dataset"
    example = "--data attacked --target best.pt"

    data: groups.Data
    target: groups.Targets
    _: KW_ONLY
    defence: groups.Defences = Many()
    detections: groups.Detections = None
    confidence: groups.Confidence = groups.CONFIDENCE

    def check(self) -> None:
        """Refuse an empty list of targets."""
        require(self.target, "give at least one --target")
