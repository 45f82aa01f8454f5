"""The optimisers: Muon on convolution weights, AdamW on the rest."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from advyolo.core.runtime import fast_dtype

_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)


class Muon(torch.optim.Optimizer):
    """Nesterov momentum whose update is orthogonalised (Jordan et al., 2024).

    PyTorch's own takes only matrices, one at a time and always in bfloat16, which crawls on most processors.
    """

    def __init__(self, weights: list[nn.Parameter], lr: float, decay: float) -> None:
        super().__init__(weights, {"lr": lr, "momentum": 0.9, "decay": decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        alike = defaultdict(list)
        for weight in group["params"]:
            if weight.grad is not None:
                alike[weight.shape].append(weight)
        for (outputs, inputs, height, width), weights in alike.items():
            updates = torch.stack([self._nesterov(weight, group["momentum"]) for weight in weights])
            rate = group["lr"] * max(1, outputs / (inputs * height * width)) ** 0.5
            for weight, update in zip(weights, _orthogonalised(updates), strict=True):
                update = update.reshape(outputs, height, width, inputs).permute(0, 3, 1, 2)
                weight.mul_(1 - group["lr"] * group["decay"]).sub_(update, alpha=rate)

    def _nesterov(self, weight: Tensor, momentum: float) -> Tensor:
        assert weight.grad is not None
        state = self.state[weight]
        if not state:
            state["velocity"] = torch.zeros_like(weight)
        velocity = state["velocity"].lerp_(weight.grad, 1 - momentum)
        return weight.grad.lerp(velocity, momentum).permute(0, 2, 3, 1).flatten(1)


@dataclass(frozen=True)
class Optimisers:
    """Their rates, and Muon's weight decay. At a `muon` of 0, AdamW takes every weight."""

    muon: float = 0.02
    adam: float = 0.004
    decay: float = 0.03

    def of(self, network: nn.Module) -> list[torch.optim.Optimizer]:
        # Bias-free convolutions are those before a BatchNorm; output layers, the stem and depthwise ones suit AdamW.
        hidden = [
            layer.weight
            for layer in network.modules()
            if self.muon and isinstance(layer, nn.Conv2d) and layer.bias is None and layer.weight.shape[1] > 3
            if isinstance(layer.weight, nn.Parameter) and layer.weight.requires_grad
        ]
        taken = {id(weight) for weight in hidden}
        rest = [weight for weight in network.parameters() if weight.requires_grad and id(weight) not in taken]
        adam = torch.optim.AdamW(rest, self.adam, weight_decay=0.0, fused=True)
        return [Muon(hidden, self.muon, self.decay), adam] if hidden else [adam]


def _orthogonalised(matrices: Tensor) -> Tensor:
    """Five Newton-Schulz steps, which need little precision."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = (x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)).to(fast_dtype(x.device))
    a, b, c = _NEWTON_SCHULZ
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.mT if tall else x
