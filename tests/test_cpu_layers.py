"""The layers that are tuned for a CPU, against the stock network."""

import copy

import pytest
import torch

from advyolo.detectors.cpu_layers import tune_for_cpu
from advyolo.detectors.yolo.source import YoloSource, folded
from advyolo.networks import checkpoints


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.05)])
def test_tuning_changes_no_output_or_gradient(world, dtype, tolerance):
    stock = folded(checkpoints.load(world.v8).network).to(dtype)
    tuned = copy.deepcopy(stock)
    tune_for_cpu(tuned, dtype)
    x = (torch.rand(2, 3, 64, 96, generator=torch.Generator().manual_seed(0)) * 255).requires_grad_()
    found, expected = (YoloSource(network, 96)(x).candidates.logits for network in (tuned, stock))
    assert (found - expected).norm() < tolerance * expected.norm()
    ours, theirs = (torch.autograd.grad(logits.sum(), x)[0] for logits in (found, expected))
    assert (ours - theirs).norm() < tolerance * theirs.norm()
