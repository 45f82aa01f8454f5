"""The attacks, conditions and defences that a command's arguments name: ours, or a user's own."""

from collections.abc import Callable
from typing import Any

from advyolo.attacks.parts import Attack
from advyolo.attacks.presets import preset_names
from advyolo.commands.calling import as_list
from advyolo.conditions.natural import KINDS as CONDITIONS
from advyolo.core.errors import require
from advyolo.core.plugins import resolved
from advyolo.detectors.defences import KINDS as DEFENCES

Named = str | Callable[..., Any]


def attacks_in(given: Any) -> list[str | Attack]:
    """Load the user's own attacks among these. A preset's name stays a name."""
    found = [resolved("attack", each, preset_names()) for each in as_list(given)]
    require(all(isinstance(each, str | Attack) for each in found), "--attack should name an advyolo.Attack")
    return found


def conditions_in(given: Any) -> list[Named]:
    """Load the user's own conditions among these. One of ours stays a name."""
    return _callables("condition", given, list(CONDITIONS))


def defences_in(given: Any) -> list[Named]:
    """Load the user's own defences among these. One of ours stays a name."""
    return _callables("defence", given, list(DEFENCES))


def _callables(kind: str, given: Any, ours: list[str]) -> list[Named]:
    """Load each item that names a user's code rather than one of `ours`, and check that it can be called."""
    found = [resolved(kind, each, ours) for each in as_list(given)]
    require(all(isinstance(each, str) or callable(each) for each in found), f"--{kind} should name a callable")
    return found
