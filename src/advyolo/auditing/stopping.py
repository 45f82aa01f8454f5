"""When a measurement has enough images. Only counts and intervals decide that, so two machines agree."""

from collections.abc import Sequence
from dataclasses import dataclass

from advyolo.judge.checks import LEAST_IMAGES
from advyolo.judge.fate import BROKEN_FROM, ROBUST_UP_TO
from advyolo.judge.figure import Figure
from advyolo.judge.limits import HOLDS_UP_TO
from advyolo.results.measures import ScoreRecord

MOST_IMAGES = 1024  # that a measurement takes to settle a gate, or to find enough images that hold objects


@dataclass(frozen=True)
class Goal:
    """How precisely a figure is wanted, on from `least` to `most` images.

    It is precise enough once its interval is within `half_width` of it, or lies clear of all the `thresholds`.
    """

    least: int
    most: int
    half_width: float = 0
    thresholds: tuple[float, ...] = ()

    def is_met(self, figure: Figure, score: ScoreRecord, gate_is_open: bool = False) -> bool:
        """Say whether a figure, which comes from `score`, needs no more images."""
        if gate_is_open or score.images_with_objects < LEAST_IMAGES:
            return score.images >= MOST_IMAGES
        if score.images >= self.most or figure.value is None:
            return True
        is_settled = bool(self.thresholds) and not any(figure.straddles(each) for each in self.thresholds)
        return is_settled or figure.half_width <= self.half_width

    def steps(self, sizes: Sequence[int]) -> list[int]:
        """Pick from the experiment's sample sizes those through which a measurement grows."""
        return [size for size in sizes if size >= self.least] or [sizes[-1]]

    def expected_images(self, sizes: Sequence[int], figure: Figure | None = None, images: int = 0) -> int:
        """Predict where a measurement will stop, from a `figure` on so many `images` if there is one already."""
        needed = float(self.least if self.thresholds else self.most)  # most figures lie far from any threshold
        if figure is not None and figure.value is not None:
            distances = [abs(figure.value - threshold) for threshold in self.thresholds]
            wanted = max(self.half_width, min(distances, default=0), 1e-3)
            needed = min(self.most, images * (figure.half_width / wanted) ** 2)
        large_enough = [size for size in self.steps(sizes) if size >= needed]
        return large_enough[0] if large_enough else sizes[-1]


# The more a figure matters, and the less an image costs, the more it gets.
CLEAN = Goal(least=128, most=256, half_width=0.02)
VERDICT = Goal(least=32, most=128, half_width=0.05, thresholds=(ROBUST_UP_TO, BROKEN_FROM))
OTHER_ATTACKER = Goal(least=32, most=64, half_width=0.1)
CONDITION = Goal(least=64, most=128, half_width=0.05, thresholds=(HOLDS_UP_TO,))
LIMIT_SEARCH = Goal(least=64, most=64)
SIDE_FIGURE = Goal(least=32, most=32)  # noise, other budgets than the verdict's, and the search for the halving ε
