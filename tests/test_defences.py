"""The backward pass through a defence, against exact gradients, and the averaging over random draws."""

import random
from dataclasses import replace

import analytic
import numpy as np
import pytest
import torch
from torch.nn.functional import avg_pool2d, interpolate
from torchvision.transforms.functional import InterpolationMode, rotate

from advyolo.attacks.loop import LinkedSource, perturb
from advyolo.attacks.presets import preset
from advyolo.core.classes import ClassLink
from advyolo.detectors.base import as_batch
from advyolo.detectors.defences import KINDS, Defence, Defended

LINK = ClassLink(analytic.NAMES, analytic.NAMES)
IMAGE, OBJECTS = analytic.scene(0)


def behind(defence):
    return Defended.around(analytic.squares(), Defence.parse(defence))


def linked(detector):
    return LinkedSource(detector.source(torch.float32), LINK)


def bent(images, draw):
    offsets = (1.5 * np.sin(np.arange(images.shape[2]) / 4)).round().astype(int)
    return torch.stack([images[:, :, row].roll(int(offset), 2) for row, offset in enumerate(offsets)], 2)


def cropped(images, draw):
    left, top = 1 + draw % 3, 1 + draw % 4
    return interpolate(images[..., top : top - 6, left : left - 6], images.shape[2:], mode="bilinear")


# Each is differentiable, and takes a draw from 0 to 11, which a fixed one ignores.
STEPS = {
    "shift": lambda images, draw: images.roll(2, 3),
    "long shift": lambda images, draw: images.roll((9, -20), (2, 3)),
    "crop and resize": lambda images, draw: cropped(images, 0),
    "flip": lambda images, draw: images.flip(3),
    "rotation": lambda images, draw: rotate(images, 40, InterpolationMode.BILINEAR),
    "bend": bent,
    "swapped rows": lambda images, draw: images.unflatten(2, (-1, 2)).flip(3).flatten(2, 3),
    "swapped channels": lambda images, draw: images.flip(1),
    "blur": lambda images, draw: avg_pool2d(images, 3, 1, 1),
    "random shift": lambda images, draw: images.roll((draw % 3 - 1, draw - 5), (2, 3)),
    "random crop": cropped,
    "random flip": lambda images, draw: images.flip([[2], [3], [2, 3]][draw % 3]),
    "random rotation": lambda images, draw: rotate(images, draw - 5.5, InterpolationMode.BILINEAR),
}


@pytest.mark.parametrize("name", STEPS)
def test_the_backward_pass_is_that_of_the_defence_itself(scenes, name):
    rng = np.random.default_rng(0)  # the defence's own, which no seed of ours reaches
    draws = []

    def defence(pixels):
        draws.append(int(rng.integers(12)))
        return (
            STEPS[name](as_batch([pixels], torch.device("cpu")), draws[-1])[0].permute(1, 2, 0).round().byte().numpy()
        )

    source = behind(defence).source(torch.float32)
    images = as_batch([scenes.images[0][40:120, 30:126]], source.device).requires_grad_()
    source.preprocess(images)
    ours = source.preprocess(images)
    exact = STEPS[name](images, draws[-1])
    assert torch.equal(ours, exact.round())
    upstream = torch.randn(images.shape, generator=torch.Generator().manual_seed(0))
    found, expected = (torch.autograd.grad(result, images, upstream)[0].flatten() for result in (ours, exact))
    assert torch.cosine_similarity(found, expected, 0) > 0.9


@pytest.mark.parametrize("name", KINDS)
def test_a_built_in_defence_runs_as_it_is_on_the_way_forward_and_lets_a_gradient_back(name):
    images = as_batch([IMAGE], torch.device("cpu")).requires_grad_()
    seen = behind(name).source(torch.float32).preprocess(images)
    assert torch.equal(seen, as_batch([Defence.parse(name)(IMAGE)], images.device))
    assert not torch.equal(seen, images)
    # Each of them passes a change of the whole image's brightness on.
    assert torch.autograd.grad(seen.sum(), images)[0].mean() == pytest.approx(1, abs=0.1)


class SometimesBlind(analytic.Squares):
    """In each pass it reads either the left or the right half of every cell."""

    def forward(self, images):
        is_left = torch.arange(images.shape[3]) % analytic.CELL < analytic.CELL // 2
        draw = torch.rand(())
        boxes, logits = super().forward(2 * images * (is_left if draw < 0.5 else ~is_left))
        return boxes, logits + draw


def test_a_random_source_is_averaged_over_its_draws_repeatably_and_leaves_the_callers_generator_alone():
    attack = replace(preset("i-fgsm", 2, 1), objective=lambda probe: probe.output.candidates.logits.sum())
    source = linked(analytic.squares(module=SometimesBlind()))
    state = torch.get_rng_state()
    first, again = ([perturb(attack, [source], [IMAGE], [OBJECTS], seed)[0].pixels for seed in range(8)] for _ in "ab")
    np.testing.assert_array_equal(first, again)
    assert (np.array(first) != IMAGE).mean() > 0.8  # one draw would change half
    assert torch.equal(state, torch.get_rng_state())
    assert linked(analytic.squares()).with_enough_draws(IMAGE).draws == 1


@pytest.mark.parametrize("draw", [random.random, np.random.rand, lambda: float(torch.rand(()))])
def test_a_defence_that_uses_a_global_generator_is_noticed_and_scores_repeatably(draw):
    target = behind(lambda pixels: pixels + np.uint8([20 * draw(), 0, 0]))
    assert linked(target).with_enough_draws(IMAGE).draws > 1
    first, again = (target.predict([IMAGE])[0].scores for _ in range(2))
    np.testing.assert_array_equal(first, again)
