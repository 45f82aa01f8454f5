"""Computing convolutions' weight gradients on spare cores.

The backward pass needs only each layer's gradient for its input to go on. That for its weight can be computed
elsewhere meanwhile, by the same arithmetic, so the result is the same on any number of cores.
"""

from concurrent.futures import Executor, Future
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d


class WeightLanes:
    """Makes a network's plain convolutions leave their weight gradients to `lanes`. Call `collect` after `backward`."""

    def __init__(self, network: nn.Module, lanes: Executor) -> None:
        self._lanes = lanes
        self._pending: list[tuple[Tensor, Future[Tensor]]] = []
        for layer in network.modules():
            if type(layer) is nn.Conv2d and layer.weight.requires_grad and layer.bias is None and _pads_by_zeros(layer):
                layer.forward = partial(self._forward, layer)  # type: ignore[method-assign]

    def collect(self) -> None:
        """Wait for the gradients, and put them on the weights."""
        for weight, gradient in self._pending:
            weight.grad = gradient.result() if weight.grad is None else weight.grad + gradient.result()
        self._pending.clear()

    def _forward(self, layer: nn.Conv2d, x: Tensor) -> Tensor:
        """Convolve with a weight that autograd does not follow, and ask to be given the output's gradient."""
        if not x.requires_grad:  # the first layer: autograd would not come here at all
            return nn.Conv2d.forward(layer, x)
        y = conv2d(x, layer.weight.detach(), None, layer.stride, layer.padding, layer.dilation, layer.groups)
        y.register_hook(partial(self._submit, layer, x.detach()))
        return y

    def _submit(self, layer: nn.Conv2d, x: Tensor, output_gradient: Tensor) -> None:
        """Have a lane compute this layer's weight gradient."""
        self._pending.append((layer.weight, self._lanes.submit(_weight_gradient, layer, x, output_gradient)))


def _pads_by_zeros(layer: nn.Conv2d) -> bool:
    """Tell whether the layer pads by a stated number of zeros."""
    return layer.padding_mode == "zeros" and not isinstance(layer.padding, str)


def _weight_gradient(layer: nn.Conv2d, x: Tensor, output_gradient: Tensor) -> Tensor:
    """Compute what autograd would, in the precision in which the layer ran."""
    _, gradient, _ = torch.ops.aten.convolution_backward(
        output_gradient,
        x.to(output_gradient.dtype),
        layer.weight.detach().to(output_gradient.dtype),
        bias_sizes=None,
        stride=layer.stride,
        padding=layer.padding,
        dilation=layer.dilation,
        transposed=False,
        output_padding=[0, 0],
        groups=layer.groups,
        output_mask=[False, True, False],
    )
    return torch.empty_like(layer.weight).copy_(gradient)  # the optimisers need it laid out as the weight is
