"""The public weights that `--base` names."""

from pathlib import Path

from advyolo.detectors.handles import stored_or_fetched
from advyolo.networks import checkpoints, published
from advyolo.settings.groups import Weights


def base_weights(given: Weights) -> checkpoints.Stored:
    """Find public weights: a file, a backbone's folder or a loaded model. A published name asks for their download."""
    if isinstance(given, str) and not Path(given).exists() and published.is_published(given):
        return published.fetch(given)
    return stored_or_fetched(given)
