"""The quick attack that hardening trains on, and a measure of whether the detector has learnt to fool it."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

Loss = Callable[[Tensor], Tensor]  # of images [B, 3, H, W] with values from 0 to 1

_LONGEST_STEP = 1.25  # as a share of ε (Wong et al., 2020); several steps together go 2 ε
_PROBE_STEPS = 8


def attacked(images: Tensor, loss_of: Loss, eps: float, steps: int, rng: np.random.Generator) -> Tensor:
    """Raise the loss by sign steps from a random start, within `eps` grey levels. A grey image stays grey."""
    radius = eps / 255
    step = radius * min(_LONGEST_STEP, 2 / steps)
    is_grey = (images == images[:, :1]).flatten(1).all(1)[:, None, None, None]
    noise = rng.uniform(-radius, radius, (len(images), *images.shape[2:], 3)).astype(np.float32)
    change = torch.from_numpy(noise).to(images.device).permute(0, 3, 1, 2)
    change = torch.where(is_grey, change[:, :1], change)
    for _ in range(steps):
        changed = (images + change).clamp(0, 1).requires_grad_()
        (gradient,) = torch.autograd.grad(loss_of(changed), changed)
        gradient = torch.where(is_grey, gradient.sum(1, keepdim=True), gradient)
        change = change + gradient.sign() * step
        change = change.clamp(-radius, radius)
    return (images + change).clamp(0, 1)


def strength(images: Tensor, loss_of: Loss, eps: float, steps: int) -> float:
    """Give the rise in loss under so many steps, as a share of the rise under an attack of many.

    It falls to about 0 when training collapses: the detector then bends its gradients so that few steps lead nowhere,
    and is as easy to attack as before by more.
    """
    quick = attacked(images, loss_of, eps, steps, np.random.default_rng(0))
    thorough = attacked(images, loss_of, eps, _PROBE_STEPS, np.random.default_rng(0))
    with torch.no_grad():
        clean_loss, quick_loss, thorough_loss = (float(loss_of(each)) for each in (images, quick, thorough))
    if thorough_loss <= max(clean_loss, quick_loss):
        return 1.0
    return (quick_loss - clean_loss) / (thorough_loss - clean_loss)
