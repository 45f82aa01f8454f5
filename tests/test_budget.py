"""The loop alone enforces ε and keeps grey images grey, whatever an attack's parts do."""

import math
from dataclasses import dataclass, replace

import analytic
import numpy as np
import pytest
import torch
from hypothesis import given, settings, strategies as st

import advyolo
from advyolo.attacks.budget import is_grey
from advyolo.attacks.loop import LinkedSource, perturb
from advyolo.attacks.presets import preset, preset_names
from advyolo.core.boxes import Boxes
from advyolo.core.classes import ClassLink
from advyolo.core.errors import InputError
from advyolo.datasets.reading import DatasetReader

SQUARES = LinkedSource(analytic.squares().source(torch.float32), ClassLink(analytic.NAMES, analytic.NAMES))
PRESETS = [name for name in preset_names() if name != "osfd"]  # which needs a backbone
IMAGE, OBJECTS = analytic.scene(0)


def change_by(attack, image=IMAGE, mask=None, objects=OBJECTS):
    (result,) = perturb(attack, [SQUARES], [image], [objects], masks=[mask], zoom=False)
    return result.pixels.astype(int) - image, result.gradients_work


def with_rogue_part(attack, place, value, overwrites, shape):
    """A part that returns `value` everywhere, and may also write it into every tensor that it is given."""

    def spoil(*tensors):
        for tensor in tensors if overwrites else ():
            tensor.data.fill_(value)
        return torch.full(tensors[-1].shape if shape is None else shape, value)

    def rule(gradient, batch):
        return spoil(gradient, batch.images)

    def objective(probe):
        return spoil(probe.view.images).sum() * probe.output.candidates.logits.sum()

    changes = {
        "step": {"step": rule},
        "filter": {"filters": (rule,)},
        "start": {"start": lambda batch: spoil(batch.images)},
        "view": {"views": ((lambda batch: batch.showing(batch.images + spoil(batch.images)),),)},
        "objective": {"objective": objective},
        "later round": {"alternatives": ((attack.objective, rule),), "steps": 20},
    }
    return replace(attack, **changes[place])


@settings(max_examples=100)
@given(
    st.sampled_from(["step", "filter", "start", "view", "objective", "later round"]),
    st.sampled_from([math.nan, math.inf, -math.inf, 1e30, -300.0, 0.5, 0.0]),
    st.booleans(),
    st.sampled_from([None, (), (1, 3, 1, 1)]),
    st.integers(0, 20),
    st.booleans(),
)
def test_no_part_can_move_a_pixel_more_than_eps(place, value, overwrites, shape, eps, grey):
    image = np.random.default_rng(eps).choice(np.uint8([0, 1, 128, 254, 255]), (32, 32, 1 if grey else 3))
    image = np.broadcast_to(image, (32, 32, 3)).copy()
    mask = np.tile(np.uint8([0, 255]), (32, 16))
    attack = with_rogue_part(preset("mi-fgsm", eps, 2), place, value, overwrites, shape)
    change, _ = change_by(attack, image, mask, Boxes.of([0, 0, 16, 16], [0]))
    assert (np.abs(change).max(2) <= eps * (mask > 0)).all()
    assert not (grey and np.ptp(change, axis=2).any())


@given(st.sampled_from(PRESETS), st.integers(0, 255), st.integers(1, 70), st.integers(1, 70), st.integers(1, 3))
def test_no_preset_moves_a_pixel_more_than_eps(name, eps, width, height, steps):
    image = np.random.default_rng(eps).choice(np.uint8([0, 1, 128, 254, 255]), (height, width, 3))
    mask = np.arange(width) % 2 * np.ones((height, 1), int)
    change, _ = change_by(preset(name, eps, steps), image, mask, Boxes.of())
    assert (np.abs(change).max(2) <= eps * mask).all()


@pytest.mark.parametrize("place", ["step", "filter", "start", "view", "objective"])
def test_a_part_that_gives_nan_is_reported(place):
    assert change_by(preset("mi-fgsm", 2, 2))[1]
    assert not change_by(with_rogue_part(preset("mi-fgsm", 2, 2), place, math.nan, False, None))[1]


@pytest.mark.parametrize("result", [None, "far", torch.zeros(5), torch.zeros(2, 3, 64, 64), torch.zeros(1, 64, 64, 3)])
@pytest.mark.parametrize("part", ["step", "filter", "start", "view", "objective"])
def test_a_part_that_gives_the_wrong_kind_or_shape_is_refused_by_name(part, result):
    def wrong(*_):
        return result

    changes = {"filter": {"filters": (wrong,)}, "view": {"views": ((wrong,),)}}.get(part, {part: wrong})
    with pytest.raises(InputError, match=part):
        change_by(replace(preset("i-fgsm", 2, 1), **changes))


@pytest.mark.parametrize("name", PRESETS)
def test_every_preset_changes_the_channels_of_a_grey_image_alike_and_by_all_of_eps(name):
    rng = np.random.default_rng(0)
    nearly_grey = (rng.integers(0, 256, (32, 32, 1)) + rng.integers(-2, 3, (32, 32, 3))).clip(0, 255).astype(np.uint8)
    brightness = replace(preset(name, 3, 3), alternatives=())
    if not brightness.is_control:  # the detector of squares is blind to brightness
        brightness = replace(brightness, objective=lambda probe: probe.view.images.sum())
    change, _ = change_by(brightness, nearly_grey)
    assert not np.ptp(change, axis=2).any()
    assert np.abs(change).max() == 3
    assert np.abs(change).mean() > (2.9 if brightness.is_control else 1.5)


def test_a_grey_image_follows_the_sum_of_its_channels_gradients_and_a_colour_one_beside_it_each_channels():
    weights = torch.tensor([1.0, -3.0, 1.0]).view(3, 1, 1)
    attack = replace(preset("i-fgsm", 2, 1), objective=lambda probe: (weights * probe.view.images).sum())
    images = [np.full_like(IMAGE, 100), IMAGE]
    grey, colour = perturb(attack, [SQUARES], images, [OBJECTS] * 2)
    assert (grey.pixels == 98).all()
    assert (colour.pixels.astype(int) - IMAGE == [2, -2, 2]).all()


@pytest.mark.parametrize(("name", "expected"), [("hit-uav", True), ("ssdd", True), ("nwpu", False)])
def test_thermal_and_radar_files_are_grey_and_photographs_are_not(real, name, expected):
    samples = DatasetReader(real / name).open(limit=3).samples
    assert [is_grey(sample.image.read()) for sample in samples] == [expected] * 3


def test_faint_colour_is_not_taken_for_noise():
    assert not is_grey(analytic.scene(0, contrast=3)[0])


def test_plain_dataclasses_serve_as_parts(tmp_path):
    @dataclass
    class Logits:
        sign: float = -1

        def __call__(self, probe):
            return self.sign * probe.output.candidates.logits.sum()

    @dataclass
    class Scale:
        factor: float = 2

        def __call__(self, gradient, batch):
            return self.factor * gradient

    mine = replace(preset("i-fgsm", steps=1), name="mine", objective=Logits(), filters=(Scale(),))
    assert len({mine, replace(mine), replace(mine, objective=Logits(1))}) == 2
    data = analytic.dataset(tmp_path / "data", 2)
    keywords = {"source": analytic.squares("source"), "attack": mine, "eps": 1, "conditions": False, "white_box": False}
    result = advyolo.audit(data, analytic.squares(), tmp_path / "run", **keywords)
    assert "mine" in [row["name"] for row in result["attacks"]]


@pytest.mark.parametrize("name", ["auto", "Auto", "AUTO-HIDE"])
def test_a_built_in_preset_cannot_be_replaced_in_any_letter_case(name):
    with pytest.raises(InputError, match="built-in"):
        advyolo.register(replace(preset("i-fgsm"), name=name))
    assert preset(name).name == name.lower()
