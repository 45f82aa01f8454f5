"""The loop and its parts, against slow transcriptions and the budget."""

import math
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import FAST, detector, mean_ap, member
from hypothesis import given, strategies as st
from scipy.ndimage import gaussian_filter
from torch.nn.functional import conv2d

import advyolo
from advyolo.attacks import filters, pairs, views, warps
from advyolo.attacks.auto import BlurAndRoot, Fade, FlipAndShift
from advyolo.attacks.loop import batch_shape, perturb
from advyolo.attacks.parts import Batch, Probe
from advyolo.attacks.presets import PAPER, preset, preset_names
from advyolo.attacks.tiled import perturb_scene
from advyolo.core.boxes import Boxes
from advyolo.core.errors import InputError
from advyolo.datasets.framing import Framing
from advyolo.datasets.reading import DatasetReader
from advyolo.detectors.base import Candidates, as_batch
from advyolo.metrics.outcomes import outcomes

BUILT_IN = preset_names()


def batch_of(images, objects, seed=0):
    rngs = [np.random.default_rng([seed, index]) for index in range(len(images))]
    return Batch(images, objects, rngs, np.random.default_rng(seed), {}, step=1 + seed % 10)


def slow_ciou(a, b):
    shared = (min(a[2], b[2]) - max(a[0], b[0])).clamp(min=0) * (min(a[3], b[3]) - max(a[1], b[1])).clamp(min=0)
    iou = shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)
    distance = ((a[0] + a[2] - b[0] - b[2]) / 2) ** 2 + ((a[1] + a[3] - b[1] - b[3]) / 2) ** 2
    diagonal = (max(a[2], b[2]) - min(a[0], b[0])) ** 2 + (max(a[3], b[3]) - min(a[1], b[1])) ** 2
    v = 4 / math.pi**2 * (torch.atan((b[2] - b[0]) / (b[3] - b[1])) - torch.atan((a[2] - a[0]) / (a[3] - a[1]))) ** 2
    return iou - distance / diagonal - (v / (1 - iou + v)).detach() * v, iou


def test_the_dense_loss_and_its_gradient_equal_the_formula(monkeypatch):
    monkeypatch.setitem(pairs.PAIRS_AT_ONCE, "cpu", 30)
    torch.manual_seed(0)
    objects, loss = Boxes.of([(10, 10, 50, 40), (60, 20, 90, 80), (30, 50, 70, 70)], [2, 0, 1]), preset(PAPER).objective
    truth = torch.from_numpy(objects.xyxy)
    boxes = (truth.repeat(12, 1) + 12 * torch.rand(36, 4) - 6 + 40 * (torch.rand(36, 1) < 0.3)).requires_grad_()
    logits = torch.randn(36, 3, requires_grad=True)
    box_term, class_term = 1, 0
    for box, scores in zip(boxes, logits, strict=True):
        cious, ious = zip(*(slow_ciou(box, each) for each in truth), strict=True)
        box_term = box_term - sum(cious)
        label = objects.labels[ious.index(max(ious))] if max(ious) > 0.5 else None
        class_term = class_term - sum((p if c == label else 1 - p).log() for c, p in enumerate(scores.sigmoid()))
    expected = loss.class_weight * class_term + loss.box_weight * box_term
    output = SimpleNamespace(candidates=Candidates(boxes[None], logits[None]))
    found = loss(SimpleNamespace(output=output, objects=[objects]))
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(value, (boxes, logits)) for value in (found, expected)))


@pytest.mark.parametrize("name", ["auto", PAPER, "adm-i-fgsm"])
def test_an_images_gradient_is_the_same_beside_fuller_and_empty_images(name):
    def gradients(objects):
        candidates = Candidates(boxes[: len(objects)], logits[: len(objects)])
        output = SimpleNamespace(candidates=candidates, candidates_near=lambda _: candidates)
        loss = preset(name).objective(Probe(lambda _: output, batch_of(boxes, objects), None, (), np.arange(3)))
        return torch.cat(torch.autograd.grad(loss, (boxes, logits)), 2)

    torch.manual_seed(0)
    boxes = (torch.tensor([0, 0, 40, 40]) + 15 * torch.rand(3, 50, 4)).requires_grad_()
    logits, few = torch.randn(3, 50, 3, requires_grad=True), Boxes.of([5, 5, 50, 45], [1])
    together = gradients([few, Boxes.joined([few, few.shifted(9, 0), few.shifted(0, 9)]), Boxes.of()])
    torch.testing.assert_close(together[0], gradients([few])[0])
    assert together[0].abs().amax(0).min() > 0
    assert together[2].isfinite().all()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_dense_loss_needs_little_memory_on_the_dota_scene(real):
    script = f"""
import torch
from advyolo.attacks.dense import summed_ciou
from advyolo.attacks.pairs import Padded
from advyolo.datasets.reading import DatasetReader
boxes = torch.rand(1, 21504, 2).repeat(1, 1, 2) * 1000 + torch.tensor([0, 0, 30, 30])
objects = Padded.of([DatasetReader({str(real / "dota")!r}).open().samples[0].boxes], boxes)
summed_ciou(boxes[:, :9].requires_grad_(), objects)[0].backward()
# ru_maxrss would start at the parent's peak.
peak = lambda: int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
before = peak()
summed_ciou(boxes.requires_grad_(), objects)[0].backward()
print(int(objects.real.sum()), (peak() - before) // 1024)
"""
    objects, megabytes = map(int, subprocess.check_output([sys.executable, "-c", script]).split())
    assert objects == 536
    assert megabytes < 200  # all pairs at once would take about 1,000


def test_the_papers_loop_equals_its_three_lines(world, scenes):
    source, attack = member(world.v8), preset(PAPER, eps=3, steps=4)
    clean, objects = as_batch(scenes.images[1:2], "cpu"), scenes.objects[1:2]
    bell = torch.exp(-((torch.arange(5) - 2.0) ** 2) / 2)
    x, m = clean.clone(), 0
    for _ in range(4):
        probe = Probe(source.source, batch_of(x.requires_grad_(), objects), None, source.link.names, np.arange(3))
        g = conv2d(
            torch.autograd.grad(attack.objective(probe), x)[0],
            torch.outer(bell, bell).expand(3, 1, 5, 5),
            padding=2,
            groups=3,
        )
        m = 1.0 * m + g / g.abs().mean()
        x = (x.detach() + m.sign()).clamp(clean - 3, clean + 3).clamp(0, 255)
    (result,) = perturb(attack, [source], scenes.images[1:2], objects)
    assert (result.pixels == x[0].permute(1, 2, 0).numpy()).mean() > 0.995


@pytest.mark.parametrize("blur", [filters.blurred, filters.blurred_by_convolution])
@pytest.mark.parametrize("channels", [1, 3])
def test_the_kernel_is_a_gaussian(blur, channels):
    x = torch.randn(2, channels, 20, 31)
    expected = gaussian_filter(x.numpy(), 7 / 3, mode="constant", radius=7, axes=(2, 3))
    np.testing.assert_allclose(blur(x, 15, 7 / 3), expected, atol=1e-5)


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_preset_spends_its_budget_even_without_objects_and_repeats(world, scenes, name):
    members, attack = [member(world.v8, FAST), member(world.other)], preset(name, eps=5, steps=2)
    images, objects = [scenes.images[1][:180], scenes.images[2][:170]], [scenes.objects[1], Boxes.of()]
    first, again = (perturb(attack, members, images, objects) for _ in range(2))
    for image, result, repeat in zip(images, first, again, strict=True):
        assert np.abs(result.pixels.astype(int) - image).max() == 5
        assert (result.pixels != image).mean() > 0.2
        assert result.gradients_work
        np.testing.assert_array_equal(result.pixels, repeat.pixels)


@pytest.mark.parametrize("name", ["auto", "pgd-10", "rcen-mi-fgsm", "osfd", "noise"])
def test_an_image_gets_the_same_attack_in_any_batch(world, scenes, name):
    members, attack = [member(world.v8)], preset(name, eps=4, steps=2)
    together = perturb(attack, members, scenes.images[1:3], scenes.objects[1:3])[1].pixels
    alone, reseeded = (
        perturb(attack, members, scenes.images[2:3], scenes.objects[2:3], seed)[0].pixels for seed in (0, 1)
    )
    assert (together == alone).mean() > 0.99
    assert (together == reseeded).mean() < 0.99


def test_nwpu_reaches_a_source_in_few_shapes(real, zoo):
    """Each new shape costs a GPU as much as hundreds of steps."""
    members, samples = [member(zoo / "yolov8n.pt")], DatasetReader(real / "nwpu").open().samples
    sizes = {Framing(640).size(sample) for sample in samples}
    shapes, seen = {batch_shape(members, size) for size in sizes}, set()
    for width, height in shapes:
        batch = batch_of(torch.zeros(1, 3, height, width), [Boxes.of()])
        seen |= {FlipAndShift()(replace(batch, step=step)).images.shape for step in range(8)}
    assert len(seen) <= 18 < 90 < len(sizes)


def test_only_images_that_pad_alike_share_a_batch(world):
    members = [member(world.v8)]
    assert batch_shape(members, (192, 130)) == batch_shape(members, (192, 160)) == (192, 160)
    assert batch_shape(members, (150, 130)) == (150, 130)


@pytest.mark.parametrize(
    "view",
    [
        views.Flip(),
        FlipAndShift(),
        views.InputDiversity(1.5, 1),
        views.RotateAndResize(True, degrees=30, scale=1.5, rho=5),
    ],
)
@given(st.integers(0, 1000))
def test_objects_follow_a_views_geometry(view, seed):
    images = torch.zeros(1, 3, 120, 160)
    images[..., 50:70, 60:90] = 255
    seen = view(batch_of(images, [Boxes.of([60, 50, 90, 70], [0])], seed))
    rows, columns = (seen.images[0, 0] > 127).nonzero().T
    np.testing.assert_allclose(
        seen.objects[0].xyxy[0], [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], atol=1.5
    )


@given(st.integers(-8, 8), st.sampled_from([1, -1]), st.booleans())
def test_a_move_by_whole_pixels_equals_pytorchs_warp_and_has_its_gradient(shift, flip, transposed):
    matrix, size = np.array([[flip, 0, 80 * (1 - flip) + shift], [0, 1, -shift]], float), (160, 120)
    if transposed:
        matrix, size = matrix[::-1], size[::-1]
    generator = torch.Generator().manual_seed(0)
    x = torch.rand(1, 3, 120, 160, generator=generator, requires_grad=True)
    found = warps.moved(batch_of(x, [Boxes.of()]), [matrix], size).images
    expected = warps.sampled(x, [matrix], size, mirror=True)
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-4)
    upstream = torch.randn(found.shape, generator=generator)
    ours, exact = (torch.autograd.grad(y, x, upstream)[0][..., 20:-20, 20:-20] for y in (found, expected))
    assert (ours - exact).norm() < 1e-4 * exact.norm()


def test_a_source_from_scratch_sees_half_to_all_of_the_change_and_a_pretrained_one_all():
    batch, fade = replace(batch_of(torch.full((1, 3, 8, 8), 100.0), [Boxes.of()]), step=0), Fade()
    assert (fade(batch).images == 100).all()
    later = replace(batch, images=batch.images.add_(4), step=1)  # the loop steps in place
    shown = [fade(later).images.mean().item() for _ in range(50)]
    assert 102 <= min(shown) < 102.5 < 103.5 < max(shown) <= 104
    assert (fade(replace(later, pretrained=True)).images == 104).all()


def test_auto_blurs_brightness_and_colour_apart():
    gradient = torch.randn(2, 3, 20, 24, generator=torch.Generator().manual_seed(0))
    grey = gradient.mean(1, keepdim=True).numpy()
    colour = gaussian_filter(gradient.numpy() - grey, 1.6, radius=3, mode="constant", axes=(2, 3))
    expected = 1.4 * colour + gaussian_filter(grey, 0.5, radius=2, mode="constant", axes=(2, 3))
    found = BlurAndRoot()(gradient, batch_of(gradient, [Boxes.of()] * 2))
    np.testing.assert_allclose(found * found.abs(), expected, atol=1e-5)


def counts(path, images, truths, label=None):
    kept = [truth if label is None else truth[truth.labels == label] for truth in truths]
    results = [outcomes(*pair, 0.25) for pair in zip(detector(path).predict(images), kept, strict=True)]
    return {kind: sum(result[kind] for result in results) for kind in ("found", "mislabelled", "invented")}


def attacked(world, scenes, attack):
    return [
        result.pixels for result in perturb(attack, [member(world.v8, FAST)], scenes.images[:3], scenes.objects[:3])
    ]


def map_left(world, scenes, attack):
    return mean_ap(detector(world.v8).predict(attacked(world, scenes, attack)), scenes.objects[:3])


@pytest.mark.parametrize("name", ["auto", PAPER, "i-fgsm", "adm-i-fgsm", "osfd", "tog-vanish", "tog-mislabel"])
def test_white_box_attacks_take_far_more_map_than_noise(world, scenes, name):
    noisy, hit = (map_left(world, scenes, preset(each, 20, 25 if name == PAPER else 10)) for each in ("noise", name))
    assert hit < 0.5 * noisy


@pytest.mark.slow
def test_the_white_box_attack_is_no_weaker_than_pgd_where_the_budget_is_tight(world, scenes):
    ours, pgd = (map_left(world, scenes, preset(name, 3, 10)) for name in ("auto-white-box", "pgd-10"))
    assert 0 < ours <= pgd


def test_tog_fabricates(world, scenes):
    assert counts(world.v8, attacked(world, scenes, preset("tog-fabricate", 16)), scenes.objects[:3])["invented"] > 20


@pytest.mark.slow
def test_an_aimed_attack_hides_its_class_and_keeps_the_others(world, scenes):
    images, truths = (
        attacked(world, scenes, preset("rcen-mi-fgsm", 16, 8, classes=["Storage_Tank"])),
        scenes.objects[:3],
    )
    before, after = (
        [counts(world.v8, each, truths, label)["found"] for label in range(3)] for each in (scenes.images[:3], images)
    )
    assert after[1] < 0.3 * before[1]
    assert after[0] + after[2] > 0.8 * (before[0] + before[2])
    with pytest.raises(InputError, match="cannot aim"):
        preset("i-fgsm", classes=["ship"])


def test_a_cascade_steps_once_for_each_source_and_an_ensemble_once_for_all(world, scenes):
    members, image = [member(world.v8), member(world.other)], scenes.images[1]
    for name, largest in (("ensemble", 1), ("cascade", 2)):
        attack = replace(preset(name, 8, 1), step=lambda gradient, batch: gradient.sign())
        assert (
            np.abs(perturb(attack, members, [image], scenes.objects[1:2])[0].pixels.astype(int) - image).max()
            == largest
        )


@pytest.mark.parametrize("factor", [0.0, math.nan])
def test_broken_gradients_are_reported(world, scenes, factor):
    attack = replace(preset("mi-fgsm", steps=1), objective=lambda probe: factor * probe.view.images.sum())
    (result,) = perturb(attack, [member(world.v8)], scenes.images[:1], scenes.objects[:1])
    assert not result.gradients_work
    np.testing.assert_array_equal(result.pixels, scenes.images[0])


def test_a_scene_gets_one_perturbation_whatever_the_lanes(world, scenes):
    scene = np.vstack([np.hstack(scenes.images[row : row + 3]) for row in (0, 3)])
    one, two = (
        perturb_scene(preset(PAPER, 3, 1), [member(world.v8)], scene, Boxes.of(), 192, 0, None, n).pixels
        for n in (1, 2)
    )
    change = np.abs(one.astype(int) - scene)
    assert change.max() == 3
    assert (change == 3).mean((0, 2)).min() > 0.9
    assert (change == 3).mean((1, 2)).min() > 0.9
    assert (one == two).mean() > 0.999


@pytest.mark.parametrize("eps", [0.03, 8.5, -1, 256, math.nan])
def test_eps_is_in_whole_grey_levels(eps):
    with pytest.raises(InputError, match="grey levels"):
        preset("auto", eps)


@pytest.mark.slow
def test_the_documented_extension_runs(world, tmp_path, monkeypatch):
    page = (Path(__file__).parents[1] / "docs" / "extending.md").read_text()
    (example,) = (code for code in re.findall(r"```python\n(.*?)```", page, re.S) if "advyolo.register" in code)
    assert len(example.splitlines()) < 30
    monkeypatch.chdir(tmp_path)
    for name, path in (("my-data", world.data), ("source.pt", world.other), ("target.pt", world.v8)):
        Path(name).symlink_to(path)
    exec(example, names := {})
    ours, noise, _ = names["results"]["attacks"]
    assert (ours["name"], advyolo.preset(ours["name"]).steps) == ("dim-features", 10)
    assert ours["atr"] > noise["atr"]


def test_auto_shows_a_pretrained_source_the_plain_image_on_every_other_step(world, scenes):
    def plain_steps(pretrained):
        steps = []

        def watch(probe):
            if (probe.view.images - as_batch(scenes.images[1:2], "cpu")).abs().max() <= 4:
                steps.append(probe.view.step)
            return probe.view.images.sum()

        source = replace(member(world.v8), pretrained=pretrained)
        perturb(replace(preset("auto", 4, 6), objective=watch), [source], scenes.images[1:2], scenes.objects[1:2])
        return steps

    assert (plain_steps(False), plain_steps(True)) == ([0], [0, 1, 3, 5])
