"""The checks of an attack pass sound detectors, and catch gradients that mislead."""

import runpy
from pathlib import Path

import analytic
import numpy as np
import pytest
import torch
from helpers import detector

from advyolo.attacks.loop import LinkedSource, perturb
from advyolo.attacks.presets import preset
from advyolo.attacks.soundness import GRADIENTS_PREDICT_OUTPUT, LARGE_EPS_TAKES_ALL, check_attack
from advyolo.core.boxes import Boxes
from advyolo.core.classes import ClassLink
from advyolo.detectors.defences import Defence, Defended

SCRIPT = runpy.run_path(str(Path(__file__).parents[1] / "scripts" / "disguises.py"))
DISGUISES = SCRIPT["DISGUISES"]
IMAGES, OBJECTS = zip(*map(analytic.scene, range(3)), strict=True)


def linked(target):
    return LinkedSource(target.source(torch.float32), ClassLink(target.names, target.names))


def failed(target, images=IMAGES, objects=OBJECTS, **keywords):
    findings = check_attack(target, linked(target), images, objects, **keywords)
    return {name: finding for name, finding in findings.items() if finding}


def disguised(name, plain):
    return SCRIPT["wrapped"](plain, DISGUISES[name].before, DISGUISES[name].after)


@pytest.mark.parametrize(
    "name", ["rounding", "ripple", "faint-ripple", "noisy-ripple", "outside-autograd", "flip", "green-gradient"]
)
def test_gradients_that_mislead_are_caught(name):
    assert "--defence" in failed(disguised(name, analytic.squares()))[GRADIENTS_PREDICT_OUTPUT]


def test_sound_gradients_pass_also_under_noise_and_behind_defences():
    assert not failed(analytic.squares())
    assert not failed(disguised("noise", analytic.squares()))
    for defence in "jpeg", "median", "bit-depth", "resize", DISGUISES["shift"].defence:
        assert not failed(Defended.around(analytic.squares(), Defence.parse(defence))), defence


def test_an_attack_that_stalls_before_the_objects_are_lost_is_caught():
    def never_below_one(boxes, logits, _):
        return boxes, logits.clamp(min=1)

    findings = failed(SCRIPT["wrapped"](analytic.squares(), after=never_below_one))
    assert list(findings) == [LARGE_EPS_TAKES_ALL]
    assert "12 of 12 objects" in findings[LARGE_EPS_TAKES_ALL]


def test_what_cannot_be_tested_does_not_pass():
    assert len(failed(analytic.squares(), confidence=0.999)) == 2
    assert len(failed(analytic.squares(), [], [])) == 2
    assert "could not be tested" in failed(analytic.squares(gain=50))[GRADIENTS_PREDICT_OUTPUT]


def test_a_scene_is_tested_on_a_tile_that_holds_objects():
    scene = np.full((200, 300, 3), 100, np.uint8)
    scene[-64:, -64:] = IMAGES[0]
    assert not failed(analytic.squares(), [scene], [OBJECTS[0].shifted(236, 136)])


@pytest.mark.slow
@pytest.mark.parametrize("name", [None, "shift", "detached-boxes"])
def test_a_hardened_detector_passes_unless_it_is_disguised(zoo, scenes, name):
    hardened = detector(zoo / "yolov8n-robust.pt").resized(128)
    images = [np.ascontiguousarray(image[:128, :128]) for image in scenes.images[:3]]
    objects = [found[found.scores > 0.5] for found in hardened.predict(images)]
    target = disguised(name, hardened) if name else hardened
    assert list(failed(target, images, objects)) == ([GRADIENTS_PREDICT_OUTPUT] if name else [])


def test_auto_hide_hides_every_object_that_eps_allows_and_invents_none():
    target = analytic.squares()

    def found_at(eps):
        attacked = perturb(preset("auto-hide", eps, 3), [linked(target)], IMAGES, OBJECTS)
        found = Boxes.joined(target.predict([result.pixels for result in attacked]))
        return (found.scores >= 0.25).sum()

    # An object's logit is (17 - 2ε - 10) / 2, and a score of 0.25 is a logit of -1.1.
    assert (found_at(4), found_at(5)) == (12, 0)
