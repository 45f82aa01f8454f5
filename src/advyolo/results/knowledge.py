"""What an attacker can know of a detector, and what can keep an audit from testing one."""

from enum import StrEnum


class Knowledge(StrEnum):
    """What an attacker knows, from the least to the most. Each attacker can also do all that a lesser one can."""

    DATA = "data"
    BASE = "base"
    WEIGHTS = "weights"

    @property
    def rank(self) -> int:
        """Its place in the order, from 0."""
        return list(Knowledge).index(self)

    @property
    def attacker(self) -> str:
        """The attacker who knows this, in plain words."""
        return _ATTACKERS[self]

    def includes(self, other: "Knowledge") -> bool:
        """Say whether an attacker who knows this can do whatever one who knows `other` can."""
        return self.rank >= other.rank


_ATTACKERS = {
    Knowledge.DATA: "an attacker who has only images like yours",
    Knowledge.BASE: "an attacker who has public pretrained weights",
    Knowledge.WEIGHTS: "an attacker who has its weights",
}


class Obstacle(StrEnum):
    """Why an attacker was not tested. Advice branches on this, and people read the sentence beside it."""

    NO_ATTACKS = "no-attacks"
    NO_WHITE_BOX = "no-white-box"
    NO_GRADIENTS = "no-gradients"
    ONLY_NOISE = "only-noise"
    NO_BASE = "no-base"
    NO_TRAINING_IMAGES = "no-training-images"
    OTHER_SOURCES = "other-sources"
    TRAINING_FAILED = "training-failed"
    OUT_OF_TIME = "out-of-time"
    PENDING = "pending"
