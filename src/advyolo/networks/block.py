"""AdvYOLO's differentiated convolutional block."""

import torch
from torch import Tensor, nn

from advyolo.networks.upstream import Conv

FUSIONS = ("wf", "cf", "hf")


class FusedBlock(nn.Module):
    """Runs C3, C2f and C3k2 on one input and fuses their outputs.

    `wf` is a weighted sum, `cf` a concatenation and a 1×1 convolution, `hf` the weighted sum and a 3×3 convolution.
    """

    def __init__(self, branches: list[nn.Module], channels: int, fusion: str) -> None:
        super().__init__()
        self.branches = nn.ModuleList(branches)
        self.weights = None if fusion == "cf" else nn.Parameter(torch.zeros(len(branches)))
        self.mix: nn.Module = nn.Identity()
        if fusion == "cf":
            self.mix = Conv(len(branches) * channels, channels, 1)
        elif fusion == "hf":
            self.mix = Conv(channels, channels, 3)

    def forward(self, x: Tensor) -> Tensor:
        """Run each branch on `x`, and fuse their outputs."""
        outputs = [branch(x) for branch in self.branches]
        if self.weights is None:
            return self.mix(torch.cat(outputs, 1))
        shares = self.weights.softmax(0).to(outputs[0].dtype)
        return self.mix(outputs[0] * shares[0] + outputs[1] * shares[1] + outputs[2] * shares[2])
