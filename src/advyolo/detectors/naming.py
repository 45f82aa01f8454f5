"""Short, distinct names for the models of one command."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from advyolo.core.errors import require
from advyolo.core.plugins import names_code
from advyolo.detectors.base import Detector
from advyolo.detectors.transformers.detector import is_on_hub
from advyolo.networks import checkpoints

_DEFAULT_NAMES = ("function", "module", "torchvision", "detector")  # of objects whose makers gave them none
_MAX_LISTED = 12


def possible_names(given: object, origin: checkpoints.Stored | Detector) -> tuple[str, ...]:
    """List ever longer names for a model. `given` is what the user wrote, and `origin` what that stands for."""
    if is_on_hub(given):
        return str(given).rpartition("/")[2], str(given)
    if isinstance(origin, Path):
        parts = origin.parts[1:]
        with_folders = ["/".join(parts[-count:]) for count in range(1, len(parts) + 1)]
        return origin.name if origin.is_dir() else origin.stem, *with_folders
    file = getattr(origin, "ckpt_path", None) or getattr(origin, "pt_path", None)
    name = Path(file).stem if file else getattr(origin, "name", "detector")
    if names_code(given):
        code, _, variable = str(given).rpartition(":")
        is_named = isinstance(origin, Detector) and name not in _DEFAULT_NAMES
        return name if is_named else variable, f"{Path(code).stem}.{variable}", str(given)
    if isinstance(origin, Detector):
        return (name,)
    return name, f"{name}-{checkpoints.weights_digest(origin)[:6]}"


def distinct_names(choices: Sequence[Sequence[str]]) -> list[str]:
    """Pick for each model the shortest of its possible names that tells it from the others."""
    names = [possible[0] for possible in choices]
    for depth in range(1, max(map(len, choices), default=0)):
        counts = Counter(names)
        for index, possible in enumerate(choices):
            if counts[names[index]] > 1 and depth < len(possible):
                names[index] = possible[depth]
    require(len(set(names)) == len(names), f"two models have the same name, among {listed(names)}")
    return names


def listed(names: Sequence[str]) -> str:
    """Join names for a message, and count those past the first dozen."""
    if len(names) <= _MAX_LISTED:
        return ", ".join(names)
    return f"{', '.join(names[:_MAX_LISTED])} and {len(names) - _MAX_LISTED} more"
