"""Reading PyTorch's pickles without running anything that they name.

Only tensors, paths, NumPy's numbers and the layers of PyTorch and Ultralytics are really made, and no layer's
constructor runs. Trainers also leave their losses, arguments and callbacks in a checkpoint. Each of those becomes a
*stand-in*, a plain dictionary, and its class is never imported.
"""

import pickle
import re
import sys
import threading
import uuid
import warnings
import zipfile
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath, PureWindowsPath
from types import MethodType
from typing import Any

import numpy as np
import torch
from torch import nn

from advyolo.networks import upstream

_ZIP_START = b"PK\x03\x04"
_OLD_START = b"\x80\x02\x8a\x0al\xfc"  # of a file that PyTorch wrote before version 1.6
_LAYER_MODULES = ("torch.nn.modules.", "ultralytics.nn.modules.", "ultralytics.nn.tasks.")
_RENAMED_LAYERS = {
    "ultralytics.nn.modules.block.Silence": nn.Identity,
    "ultralytics.nn.tasks.YOLOv10DetectionModel": upstream.DetectionModel,
}
# These libraries pickle their values as calls, which are safe to leave out. Any other call refuses the file.
_HARMLESS_LIBRARIES = (
    *("collections", "datetime", "functools", "pathlib", "typing", "numpy", "omegaconf", "torch", "torchvision"),
    *("ultralytics", "lightning", "lightning_fabric", "pytorch_lightning"),
)
_CONTAINERS = {kind.__name__: kind for kind in (set, dict, list, tuple)}
_NUMPY_SCALAR = np.float64(0).__reduce__()[0]
_NUMPY_DTYPES = [type(np.dtype(code)) for code in np.typecodes["All"]]  # made by `numpy.dtype`, and never named
_PLAIN_VALUES = {
    "numpy.dtype": np.dtype,
    "numpy.core.multiarray.scalar": _NUMPY_SCALAR,
    "numpy._core.multiarray.scalar": _NUMPY_SCALAR,
    "pathlib.PosixPath": PurePosixPath,
    "pathlib.WindowsPath": PureWindowsPath,
    "pathlib._local.PosixPath": PurePosixPath,
    "pathlib._local.WindowsPath": PureWindowsPath,
}
_allow_list_lock = threading.Lock()  # PyTorch has one list of what may be unpickled, for the whole process


def is_pickle(path: Path) -> bool:
    """Tell whether a file begins as those of `torch.save` do."""
    with path.open("rb") as file:
        return file.read(len(_OLD_START)).startswith((_ZIP_START, _OLD_START))


def named_in(path: Path) -> list[str]:
    """List the classes and functions that a file names, beyond tensors."""
    if not zipfile.is_zipfile(path):
        return []
    with _allowing_only([]):
        return torch.serialization.get_unsafe_globals_in_checkpoint(path)


def read(path: Path) -> Any:
    """Return what a file of `torch.save` holds, on the CPU."""
    allowed: list[Any] = list(_NUMPY_DTYPES)
    for name in named_in(path):
        allowed += _allowed_for(name)
    try:
        with _allowing_only(allowed), warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            return torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:  # PyTorch wraps the cause in advice to load the file unsafely
        cause = re.search(r"(?:WeightsUnpickler error:|Trying to load)\s*(.+?)(?:\. Please|$)", str(error), re.M)
        raise pickle.UnpicklingError(cause[1] if cause else str(error)) from error


def stood_for(value: object) -> str | None:
    """Return the name of the class that a stand-in replaces, or None for any other value."""
    return getattr(value, "_stands_for", None) if type(value) is OrderedDict else None


def entries(settings: Any) -> dict[Any, Any]:
    """Return the entries of a dictionary, a namespace or an OmegaConf, or of a stand-in for one."""
    found = dict(getattr(settings, "__dict__", {}))
    if isinstance(settings, dict):
        found.update(settings)
    found = found.get("_content", found)  # OmegaConf wraps the entries, and each value
    return {key: getattr(value, "_val", value) for key, value in found.items()}


@contextmanager
def _allowing_only(allowed: list[Any]) -> Iterator[None]:
    """Replace PyTorch's list of what may be unpickled, and put the caller's back afterwards."""
    with _allow_list_lock:
        callers = torch.serialization.get_safe_globals()
        torch.serialization.clear_safe_globals()
        torch.serialization.add_safe_globals(allowed)
        try:
            yield
        finally:
            torch.serialization.clear_safe_globals()
            torch.serialization.add_safe_globals(callers)


def _allowed_for(name: str) -> list[tuple[Any, str]]:
    """Return the entries of PyTorch's list that serve one name in a file."""
    if name in _PLAIN_VALUES:
        return [(_PLAIN_VALUES[name], name)]
    if name == "builtins.getattr":
        return [(_forward_method, name)]
    layer_class = _layer_class(name)
    if layer_class is None:
        return [(_stand_in_class(name), name)]
    # PyTorch restores only objects of listed classes. Under a random name, the file cannot reach the real one.
    return [(_bare_layer_class(name, layer_class), name), (layer_class, uuid.uuid4().hex)]


def _layer_class(name: str) -> type[nn.Module] | None:
    """Find the layer of PyTorch or Ultralytics that has this name. Nothing is imported for it."""
    if name in _RENAMED_LAYERS:
        return _RENAMED_LAYERS[name]
    if not name.startswith(_LAYER_MODULES):
        return None
    module, _, attribute = name.rpartition(".")
    found = getattr(sys.modules.get(module), attribute, None)
    return found if isinstance(found, type) and issubclass(found, nn.Module) else None


def _bare_layer_class(name: str, layer_class: type[nn.Module]) -> Any:
    """Return a class that makes empty layers for the file to fill. Constructors can download, or evaluate text."""

    def refuse(*_: Any) -> None:
        raise pickle.UnpicklingError(f"it asks to call {name}")

    made = _substitute_class(new=lambda *_: object.__new__(layer_class), call=refuse)
    made.layer_class = layer_class
    return made


def _stand_in_class(name: str) -> Any:
    """Return a class that makes stand-ins, for a class or function of this name."""

    def call(cls: type, *arguments: Any) -> Any:
        """Answer a call with a stand-in, if leaving it out is harmless."""
        if name == "dill._dill._load_type":  # how dill names the built-in types
            return _CONTAINERS.get(arguments[0], cls)
        library = name.partition(".")[0]
        if library not in _HARMLESS_LIBRARIES:
            raise pickle.UnpicklingError(f"it asks to call {name}")
        if library == "numpy":  # an array's state is a tuple, which a dictionary would not take
            return object.__new__(cls)
        return _stand_in(name)

    return _substitute_class(new=lambda *_: _stand_in(name), call=call)


def _substitute_class(new: Callable[..., Any], call: Callable[..., Any]) -> Any:
    """Make a class for both things that a pickle does with a name: make an empty object of it, or call it."""
    metaclass = type("Calling", (type,), {"__call__": call})
    return metaclass("Substitute", (), {"__new__": new, "__setstate__": lambda *_: None})


def _stand_in(name: str) -> Any:
    made: Any = OrderedDict()  # which takes both items and attributes
    vars(made)["_stands_for"] = name
    return made


def _forward_method(owner: Any, name: str) -> Any:
    """Stand for `getattr`, by which methods are pickled. Fused layers and old heads keep a forward method."""
    if name in ("forward", "forward_fuse"):
        if isinstance(owner, nn.Module):
            return MethodType(getattr(type(owner), name), owner)
        if isinstance(owner, type) and hasattr(owner, "layer_class"):
            return getattr(owner.layer_class, name)
    return _stand_in(f"the attribute {name}")
