"""The attackers that an audit faces a target with.

Each file has one kind, and a function `recruit` that returns its attackers for one target, or says why there are
none. To add a kind, write such a file and add its `recruit` to `KINDS`. Attackers run in this order, so those that
need no training come first.
"""

from advyolo.auditing.attackers import external, noise, transfer, white_box
from advyolo.auditing.attackers.base import Recruit

KINDS: list[Recruit] = [
    noise.recruit,
    white_box.recruit,
    external.recruit,
    transfer.recruit,
]
