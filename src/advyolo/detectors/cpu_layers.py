"""Steering a frozen network away from PyTorch's slow or faulty CPU kernels. None of this changes what it computes."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate, silu

from advyolo.networks import upstream

_VECTORISED_FROM = 64  # channels; PyTorch walks a narrower slice of a map one value at a time


def tune_for_cpu(network: nn.Module, dtype: torch.dtype) -> None:
    """Swap in the faster forms of 1×1 convolutions, narrow activations and upsampling, for a network in this dtype."""
    for layer in list(network.modules()):
        if isinstance(layer, nn.Conv2d) and layer.kernel_size == (1, 1):
            # A dilation means nothing to it, but makes PyTorch give it to oneDNN even on one thread.
            layer.dilation = (2, 2) if dtype == torch.float32 else (1, 1)
        elif isinstance(layer, upstream.Conv) and isinstance(layer.act, nn.SiLU):
            if layer.conv.out_channels < _VECTORISED_FROM:
                layer.act = _SteeredSiLU()
        elif isinstance(layer, nn.Upsample) and (layer.mode, layer.scale_factor) == ("nearest", 2):
            layer.forward = doubled  # type: ignore[method-assign, assignment]


def mend_norms(network: nn.Module) -> None:
    """Make each BatchNorm get its gradient in the memory layout of its output.

    On a CPU, PyTorch's kernel scrambles a single image's gradient that comes back in the layout of a row of tokens.
    """
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.register_forward_hook(_after_norm)


def _after_norm(_: nn.Module, __: Any, y: Tensor) -> Tensor:
    return with_plain_gradient(y)


def with_plain_gradient(y: Tensor) -> Tensor:
    """Return `y`, whose gradient will be copied into its own memory layout if it is a single image on a CPU."""
    if y.requires_grad and y.is_cpu and len(y) == 1:
        strides = y.stride()
        y.register_hook(lambda gradient: gradient.new_empty_strided(gradient.shape, strides).copy_(gradient))
    return y


def steered_silu(x: Tensor) -> Tensor:
    """Apply SiLU, with a faster backward pass for narrow maps.

    Their gradient is often a slice of a concatenation's, and the kernel is ten times as fast on a copy of that.
    """
    y = silu(x)
    dense_strides = x.stride()[1:]
    if y.requires_grad and x.is_cpu and x.shape[1] < _VECTORISED_FROM:
        y.register_hook(lambda gradient: gradient if gradient.stride()[1:] == dense_strides else gradient.clone())
    return y


def doubled(x: Tensor) -> Tensor:
    """Upsample a map to twice its size, by the nearest neighbour."""
    return _Doubling.apply(x)


class _SteeredSiLU(nn.Module):
    forward = staticmethod(steered_silu)


class _Doubling(torch.autograd.Function):
    """Upsampling whose backward pass is a pooling, which is eight times as fast as the kernel made for it."""

    @staticmethod
    def forward(_: Any, x: Tensor) -> Tensor:
        return interpolate(x, scale_factor=2)

    @staticmethod
    def backward(_: Any, gradient: Tensor) -> Tensor:
        return avg_pool2d(gradient, 2, divisor_override=1)
