"""Weather and sensor faults: changes of an image that no attacker chose, and that leave its labels valid.

`natural` has the physical models and their levels, `condition` the object that applies one, and `own` the adapter for a
user's own. They work on arrays in memory, with NumPy and OpenCV alone: they touch no file, no detector and no PyTorch.
"""

from advyolo.conditions.condition import Condition, conditions_of, random_condition

__all__ = ["Condition", "conditions_of", "random_condition"]
