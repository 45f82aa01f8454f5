"""Weather and sensors, against their physics; and a user's own conditions, defences and attacks."""

import io
import sys
from types import SimpleNamespace

import analytic
import numpy as np
import pytest
from analytic import squares
from helpers import put
from hypothesis import given, strategies as st
from PIL import Image
from scipy.ndimage import gaussian_filter

import advyolo
from advyolo.conditions.condition import Condition, conditions_of
from advyolo.conditions.natural import KINDS, SENSORS
from advyolo.core.boxes import Boxes

NOISE = np.random.default_rng(0).integers(0, 256, (48, 72, 3), np.uint8)
ONLY = {"attack": "noise", "eps": 1, "white_box": False}


def under(name, level, image, seed=0):
    return Condition(name, level)(image, Boxes.of(), np.random.default_rng(seed))


@given(st.sampled_from(list(KINDS)), st.integers(1, 70), st.integers(1, 70), st.floats(0.01, 3))
def test_each_is_the_identity_at_level_zero_and_repeats_at_any_size(name, width, height, level):
    image = np.random.default_rng(width).integers(0, 256, (height, width, 3), np.uint8)
    np.testing.assert_array_equal(under(name, 0, image), image)
    first, again = (under(name, level, image) for _ in range(2))
    assert (first.shape, first.dtype, np.array_equal(first, again)) == (image.shape, np.uint8, True)


@pytest.mark.parametrize("name", KINDS)
def test_each_grows_with_its_level_and_leaves_an_object_in_its_box(name):
    ground = np.random.default_rng(0).integers(54, 66, (96, 120, 3), np.uint8)
    marked = ground.copy()
    marked[24:48, 48:96] = 200
    changes = [np.abs(under(name, level, marked).astype(int) - marked).mean() for level in (0, 1, 2, 3)]
    assert changes == sorted(set(changes))
    contrast = gaussian_filter((under(name, 3, marked).astype(float) - under(name, 3, ground)).mean(2), 1)
    rows, columns = (contrast > np.median(contrast[24:48, 48:96]) / 2).nonzero()
    np.testing.assert_allclose([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], [48, 24, 96, 48], atol=1)


def test_levels_are_what_their_units_say():
    black, white = (np.full((600, 600, 3), value, np.uint8) for value in (0, 255))
    assert (under("haze", 2, white).astype(int) - under("haze", 2, black)).mean() / 255 == pytest.approx(0.6, abs=0.005)
    veil = 1 - (under("cloud", 2, white).astype(int) - under("cloud", 2, black)) / 255
    assert (veil.mean(), veil.std() > 0.05) == (pytest.approx(0.3, abs=0.01), True)
    np.testing.assert_allclose(
        under("blur", 2, NOISE), gaussian_filter(NOISE / 1, 2, mode="mirror", axes=(0, 1)), atol=1.5
    )
    np.testing.assert_allclose(
        under("resolution", 2, NOISE)[1::3, 1::3], NOISE.reshape(16, 3, 24, 3, 3).mean((1, 3)), atol=1
    )
    electrons = 10_000 * (under("low-light", 2, white) / 255) ** 2.2
    assert (electrons.mean(), electrons.var()) == (pytest.approx(625, rel=0.01), pytest.approx(625, rel=0.15))
    Image.fromarray(NOISE).save(saved := io.BytesIO(), "JPEG", quality=25)
    assert np.abs(under("jpeg", 2, NOISE).astype(int) - np.asarray(Image.open(saved))).mean() < 1


@pytest.mark.parametrize(
    ("text", "cause"), [("fog", "unknown condition"), ("jpeg:50", "1 is quality 50"), ("haze:x", "0 to 3")]
)
def test_a_wrong_condition_is_named(text, cause):
    with pytest.raises(advyolo.InputError, match=cause):
        conditions_of([text])


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return analytic.dataset(tmp_path_factory.mktemp("squares"), 3)


@pytest.mark.slow
def test_they_are_ranked_have_their_own_threshold_and_stay_out_of_the_worst_case(data, tmp_path):
    """Haze scales the contrast of 17, and its blue airlight hides the red ships first, and then the cars."""
    result = advyolo.audit(data, squares(gain=2), tmp_path, max_condition_asr=0.5, **ONLY)
    assert [(row.name, row.level) for row in result.conditions] == [
        (name, at) for name in SENSORS["optical"] for at in (1, 2, 3)
    ]
    assert [round(row.asr["squares"], 2) for row in result.conditions[:3]] == [0, 0.5, 1]
    summary = result.tolerance["squares"]
    assert (summary.tenth_at["haze"], summary.tenth_at["blur"]) == (pytest.approx(0.68), None)
    assert list(summary.tenth_at).index("haze") < list(summary.tenth_at).index("blur")
    assert summary.rpc == pytest.approx(np.mean([row.scores["squares"].map50 for row in result.conditions]))
    assert result.worst_case["squares"].curve[0].asr == 0
    assert "is 1.000 under haze" in result.missed[0]
    assert "haze:3,,squares" in (tmp_path / "results.csv").read_text()
    with pytest.raises(advyolo.InputError, match="needs conditions"):
        advyolo.audit(data, squares(), tmp_path, max_condition_asr=1, conditions=False, **ONLY)


class Augmentation:
    def __init__(self, change, move=lambda boxes: boxes):
        self.change, self.move, self.metadata = change, move, {"id": "theirs"}

    def __call__(self, batch):
        images, targets, about = batch
        return [self.change(x) for x in images], [SimpleNamespace(boxes=self.move(t.boxes)) for t in targets], about


def test_any_callable_or_maite_augmentation_is_a_condition(data, tmp_path):
    halved = Augmentation(lambda image: image[:, ::2, ::2], lambda boxes: boxes / 2)
    result = advyolo.audit(data, squares(gain=2), tmp_path, condition=[np.zeros_like, halved, "blur:0"], attacks=False)
    assert {row.name: row.asr["squares"] for row in result.conditions} == {"zeros_like": 1, "theirs": 0, "blur": 0}
    mirrored = Augmentation(lambda image: image[..., ::-1], lambda boxes: 64 - boxes)
    for wrong, cause in ((mirrored, "moves the objects"), (lambda image: image / 255, "uint8")):
        with pytest.raises(advyolo.InputError, match=cause):
            advyolo.audit(data, squares(), tmp_path, condition=wrong, attacks=False)


PLUGIN = """
import dataclasses, analytic
attack = dataclasses.replace(analytic.HALF["attack"], name="mine")
source = analytic.HALF["source"]
target = analytic.squares()
def darken(image): return image // 4
"""


@pytest.mark.slow
@pytest.mark.parametrize("naming", ["my_parts:{}", "my_parts.py:{}", "my-{}"])
def test_the_command_line_names_a_users_own_parts(data, tmp_path, cli, monkeypatch, naming):
    put(tmp_path / "my_parts.py", PLUGIN)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delitem(sys.modules, "my_parts", raising=False)
    if ":" not in naming:
        groups = {"attacks": "attack", "conditions": "darken", "defences": "darken"}
        points = "".join(f"[advyolo.{group}]\nmy-{name} = my_parts:{name}\n" for group, name in groups.items())
        put(tmp_path / "mine-1.dist-info" / "entry_points.txt", points)
        put(tmp_path / "mine-1.dist-info" / "METADATA", "Name: mine\nVersion: 1\n")
        monkeypatch.syspath_prepend(tmp_path)
    attack, darken = naming.format("attack"), naming.format("darken")
    models = "--data", data, "--target", "my_parts.py:target", "--source", "my_parts.py:source", "--limit", 1
    parts = "--attack", attack, "--condition", darken, "--defence", darken
    result = cli("audit", *models, *parts, "--eps", 16, "--no-white-box", "--out", "run", "--json").json
    plain, defended = result["clean"]
    assert (result["attacks"][0]["name"], defended) == ("mine", f"{plain}+darken")
    assert result["conditions"][0]["scores"][plain]["recall"] == result["clean"][defended]["recall"] == 0
    assert result["clean"][plain]["recall"] == 1
    assert cli("audit", *models, "--attack", naming.format("absent"), "--out", "run").status == 2
