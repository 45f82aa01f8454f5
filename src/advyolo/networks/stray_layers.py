"""Finding layers that other code put into a network.

A checkpoint holds layers, and only the names of their classes. If it was trained with a class that someone had edited,
the unedited class loads it without complaint, skips the added layers, and predicts wrongly.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import lru_cache
from types import CodeType
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict, nn.ParameterList, nn.ParameterDict)
_IDLE_AT_INFERENCE = (nn.Identity, nn.Dropout, nn.Dropout2d)


def stray_layers(network: nn.Module, run: Callable[[], object]) -> list[str]:
    """Name the layers and weights that their owner's class never mentions, and that `run` does not use.

    A class may keep layers that it does not use in a prediction, such as those for training. They are not stray.
    """
    suspects = dict(_unmentioned(network))
    if not suspects:
        return []
    used = _Usage()
    with ExitStack() as hooks, torch.no_grad(), used:
        for layer in network.modules():
            hooks.enter_context(layer.register_forward_pre_hook(used.note_call))
        run()
    return [name for name, suspect in suspects.items() if not used.includes(suspect)]


def _unmentioned(network: nn.Module) -> Iterator[tuple[str, nn.Module | Tensor]]:
    """Yield the layers and weights whose name is nowhere in the code of the class that holds them."""
    for path, owner in network.named_modules():
        if isinstance(owner, _CONTAINERS):
            continue
        known = _names_in_class(type(owner))
        for name, member in (*owner.named_children(), *owner.named_parameters(recurse=False)):
            if name not in known and not isinstance(member, _IDLE_AT_INFERENCE):
                yield f"{path}.{name} (in a {type(owner).__name__})".lstrip("."), member


def _names_in_class(kind: type) -> set[object]:
    """Collect the attribute names and constants in the methods of a class and of its bases."""
    names: set[object] = set()
    for base in kind.__mro__[: kind.__mro__.index(nn.Module)]:
        for method in filter(inspect.isfunction, vars(base).values()):
            names |= _names_in_code(method.__code__)
    return names


@lru_cache(maxsize=1024)
def _names_in_code(code: CodeType) -> frozenset[object]:
    return frozenset(code.co_names + code.co_consts)


class _Usage(TorchFunctionMode):
    """While it is entered, it records which layers are called and which tensors are given to PyTorch's functions."""

    def __init__(self) -> None:
        super().__init__()
        self._ids: set[int] = set()

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        for argument in (*args, *kwargs.values()):
            items = argument if isinstance(argument, list | tuple) else [argument]
            self._ids.update(map(id, items))
        return function(*args, **kwargs)

    def note_call(self, layer: nn.Module, _: object) -> None:
        self._ids.add(id(layer))

    def includes(self, member: nn.Module | Tensor) -> bool:
        """Tell whether a weight, or any part of a layer, was used."""
        parts = [*member.modules(), *member.parameters()] if isinstance(member, nn.Module) else [member]
        return any(id(part) in self._ids for part in parts)
