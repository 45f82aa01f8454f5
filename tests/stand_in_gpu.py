"""A stand-in for a GPU, so that the code for devices runs where there is none.

Its tensors say that they are on PyTorch's `meta` device, but each hides a real one, on which the CPU does the work.
Like CUDA, it refuses to mix them with the host's, or to make arrays of them. It shows nothing of speed or memory.

`install` changes the whole process, so this file runs commands in a process of its own:

    python tests/stand_in_gpu.py "evaluate --data D --target W" "audit ..."
"""

import shlex
import sys
import threading
from collections import Counter

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing

DEVICE = torch.device("meta")
HOST = torch.device("cpu")
operations = Counter()  # how often each has run on the stand-in
_TRANSFERS = {"copy_", "_to_copy"}
_TAKE_HOST_INDICES = {"index", "index_put", "index_put_", "_index_put_impl_"}


class DeviceTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset(), "dtype": values.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, values.shape, device=DEVICE, **layout)
        tensor.on_host = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _compute(operation, args, kwargs or {})

    def __repr__(self):
        return f"DeviceTensor({self.on_host!r})"

    def __deepcopy__(self, memo):
        twin = DeviceTensor(self.on_host.clone())
        if isinstance(self, torch.nn.Parameter):
            return torch.nn.Parameter(twin, self.requires_grad)
        return twin.requires_grad_(self.requires_grad)

    def tolist(self):
        return self.on_host.tolist()

    def numpy(self, force=False):
        if not force:
            raise TypeError("a tensor on a device is no array; copy it to the host first")
        return self.on_host.numpy()


def _is_ours(device):
    return device is not None and torch.device(device).type == DEVICE.type


def _refuse_mixing(name, args, kwargs):
    """CUDA takes from the host only scalars, indices and what it is asked to copy."""
    if name in _TAKE_HOST_INDICES:
        args = args[0], *args[2:]
    for each in _pytree.tree_leaves((args, kwargs)):
        if name not in _TRANSFERS and torch.is_tensor(each) and each.ndim and not isinstance(each, DeviceTensor):
            raise RuntimeError(f"{name}: expected all tensors to be on the same device")


def _compute(operation, args, kwargs):
    """Run one of PyTorch's operations, on the hidden values if it touches the stand-in."""
    takes_ours = any(isinstance(each, DeviceTensor) for each in _pytree.tree_leaves((args, kwargs)))
    destination = kwargs.get("device")
    if not (takes_ours or _is_ours(destination)):
        return operation(*args, **kwargs)
    name = operation.overloadpacket.__name__
    operations[name] += 1
    if takes_ours:
        _refuse_mixing(name, args, kwargs)
    host_args, host_kwargs = _pytree.tree_map_only(DeviceTensor, lambda each: each.on_host, (args, kwargs))
    if destination is not None:
        host_kwargs["device"] = HOST
    result = operation(*host_args, **host_kwargs)
    if name == "copy_":
        return args[0]
    if result is None or (destination is not None and not _is_ours(destination)):
        return result
    result = _pytree.tree_map_only(torch.Tensor, DeviceTensor, result)
    return return_and_correct_aliasing(operation, args, kwargs, result) if takes_ours else result


class _Factories(TorchDispatchMode):
    """Catches the operations that make a tensor on the device without taking one."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return _compute(operation, args, kwargs or {})


class _Literals(TorchFunctionMode):
    """Python's lists and numbers would become true meta tensors, without values, before any operation is dispatched."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        on_device = bool(args) and isinstance(args[0], DeviceTensor)
        if function in (torch.tensor, torch.as_tensor) and _is_ours(kwargs.get("device")) and not on_device:
            return function(*args, **kwargs | {"device": HOST}).to(DEVICE)
        if on_device and function is torch.Tensor.new_tensor:
            return args[0].on_host.new_tensor(*args[1:], **kwargs).to(DEVICE)
        if on_device and function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__):
            tensor, index, *value = args
            parts = index if isinstance(index, tuple) else (index,)
            index = tuple(torch.tensor(part) if isinstance(part, list) else part for part in parts)
            value = [each if torch.is_tensor(each) else torch.tensor(each, dtype=tensor.dtype) for each in value]
            return function(tensor, index, *value)
        return function(*args, **kwargs)


def install():
    """Make `--device meta` the stand-in, in this thread and in every later one."""
    from advyolo.core import runtime

    def enter_modes():
        _Literals().__enter__()
        _Factories().__enter__()

    def run_thread(thread, run=threading.Thread.run):
        enter_modes()
        run(thread)

    def autocast(device_type, *args, real=torch.autocast, **kwargs):
        return real("cpu", enabled=False) if _is_ours(device_type) else real(device_type, *args, **kwargs)

    runtime._DEVICE_TYPES += (DEVICE.type,)
    threading.Thread.run = run_thread
    torch.autocast = autocast
    sys.modules["torch.optim.adam"]._device_dtype_check_for_fused = lambda *_: None
    torch.__future__.set_overwrite_module_params_on_conversion(True)
    enter_modes()


if __name__ == "__main__":
    from advyolo.cli.main import main
    from advyolo.engine import experiment  # noqa: F401 (libraries are imported while PyTorch is still as it was)

    install()
    for command in sys.argv[1:]:
        operations.clear()
        if status := main([*shlex.split(command), "--device", DEVICE.type]):
            sys.exit(status)
        assert operations["convolution"], f"no network ran on the device in: {command}"
