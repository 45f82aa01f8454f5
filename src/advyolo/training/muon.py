"""The optimisers: Muon on convolution weights, AdamW on the rest."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)


class Muon(torch.optim.Optimizer):
    """Nesterov momentum whose update is orthogonalised (Jordan et al., 2024), for convolution weights of one shape.

    PyTorch's own takes only matrices, one at a time and always in bfloat16, which crawls on most processors.
    """

    def __init__(self, weights: list[nn.Parameter], lr: float, decay: float) -> None:
        super().__init__(weights, {"lr": lr, "momentum": 0.9, "decay": decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """Update all the weights that have a gradient, as one batch of matrices."""
        (group,) = self.param_groups
        weights = [weight for weight in group["params"] if weight.grad is not None]
        if not weights:
            return
        outputs, inputs, height, width = weights[0].shape
        updates = _orthogonalised(torch.stack([self._nesterov(weight, group["momentum"]) for weight in weights]))
        updates = updates.reshape(-1, outputs, height, width, inputs).permute(0, 1, 4, 2, 3)
        rate = group["lr"] * max(1, outputs / (inputs * height * width)) ** 0.5
        for weight, update in zip(weights, updates, strict=True):
            weight.mul_(1 - group["lr"] * group["decay"])
            weight.sub_(update, alpha=rate)

    def _nesterov(self, weight: Tensor, momentum: float) -> Tensor:
        """Advance a weight's velocity, and give its update as a matrix with a row for each output channel."""
        assert weight.grad is not None
        state = self.state[weight]
        if not state:
            state["velocity"] = torch.zeros_like(weight)
        velocity = state["velocity"].lerp_(weight.grad, 1 - momentum)
        return weight.grad.lerp(velocity, momentum).permute(0, 2, 3, 1).flatten(1)


@dataclass(frozen=True)
class Optimisers:
    """The two optimisers' learning rates, and Muon's weight decay. At a `muon` of 0, AdamW takes every weight."""

    muon: float = 0.02
    adam: float = 0.004
    decay: float = 0.03

    def of(self, network: nn.Module) -> list[torch.optim.Optimizer]:
        """Share out a network's trainable weights among optimisers, which can step side by side."""
        for_muon = {id(layer.weight) for layer in network.modules() if self.muon and _suits_muon(layer)}
        by_shape = defaultdict(list)
        rest = []
        for weight in network.parameters():
            if not weight.requires_grad:
                continue
            if id(weight) in for_muon:
                by_shape[weight.shape].append(weight)
            else:
                rest.append(weight)
        muons = [Muon(weights, self.muon, self.decay) for weights in by_shape.values()]
        return [*muons, torch.optim.AdamW(rest, self.adam, weight_decay=0.0, fused=True)]


def _suits_muon(layer: nn.Module) -> bool:
    """Tell whether it is a convolution before a BatchNorm. Output layers, the stem and depthwise ones suit AdamW."""
    return isinstance(layer, nn.Conv2d) and layer.bias is None and layer.weight.shape[1] > 3


def _orthogonalised(matrices: Tensor) -> Tensor:
    """Bring each matrix's singular values near 1, by five Newton-Schulz steps.

    Each step multiplies the matrix by a polynomial of its Gram matrix. A convolution's matrix is up to nine times as
    long as it is wide, so the steps are taken on the small Gram matrix, and their product is applied once.
    """
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    gram = x @ x.mT
    step = product = _polynomial(gram)
    for _ in range(4):
        gram = step @ gram @ step
        step = _polynomial(gram)
        product = step @ product
    x = product @ x
    return x.mT if tall else x


def _polynomial(gram: Tensor) -> Tensor:
    """Compute a + b · gram + c · gram², with the coefficients of Muon's Newton-Schulz step."""
    a, b, c = _NEWTON_SCHULZ
    result = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
    result.diagonal(dim1=1, dim2=2).add_(a)
    return result
