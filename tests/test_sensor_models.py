"""Motion blur, speckle and stripes against their physics; conditions together; and `degrade`."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import stats

from advyolo.commands.degrade import degrade
from advyolo.conditions import conditions_of, random_condition
from advyolo.conditions.natural import KINDS, SENSORS
from advyolo.core.boxes import Boxes
from advyolo.core.errors import InputError

COLOUR = np.random.default_rng(0).integers(0, 256, (24, 36, 3), np.uint8)
GREY = COLOUR[..., 0]


def labels(*arguments):
    return [condition.label for condition in conditions_of(*arguments)]


def test_motion_blur_spreads_a_point_evenly_along_a_line_of_its_length():
    """An even spread over L pixels has a variance of L² / 12. Sharing among pixels adds up to 1 / 4 to that."""
    point = np.zeros((41, 41), np.float32)
    point[20, 20] = 1
    places = np.indices(point.shape).reshape(2, -1)
    directions = []
    for seed in range(20):
        weights = KINDS["motion-blur"].apply(point, 12, np.random.default_rng(seed)).ravel().clip(0)
        variances, axes = np.linalg.eigh(np.cov(places, aweights=weights, bias=True))
        assert weights.sum() == pytest.approx(1, abs=1e-4)
        np.testing.assert_allclose(places @ weights, [20, 20], atol=1e-2)
        np.testing.assert_allclose(variances, [1 / 8, 12**2 / 12 + 1 / 8], atol=1 / 8)
        directions.append(np.arctan(axes[0, 1] / axes[1, 1]))
    assert np.ptp(directions) > 2


@pytest.mark.parametrize(("level", "looks"), [(1, 16), (2, 4), (3, 1)])
def test_speckle_has_the_amplitudes_of_a_radar_with_that_many_looks(level, looks):
    amplitudes = degrade(np.full((300, 300), 60, np.uint8), f"speckle:{level}", 0)
    quantiles = np.linspace(0.02, 0.98, 25)
    np.testing.assert_allclose(
        np.quantile(amplitudes, quantiles), stats.nakagami(looks, scale=60).ppf(quantiles), atol=1.5
    )
    assert abs(np.corrcoef(amplitudes[:, 1:].ravel(), amplitudes[:, :-1].ravel())[0, 1]) < 0.02


def test_stripes_are_one_normal_offset_for_each_column():
    offsets = degrade(np.full((8, 4000), 128, np.uint8), "stripes:2", 0).astype(int) - 128
    assert (offsets == offsets[0]).all()
    assert offsets.mean() == pytest.approx(0, abs=0.4)
    assert offsets.std() == pytest.approx(8, rel=0.04)


@pytest.mark.parametrize("name", KINDS)
def test_a_grey_image_stays_grey(name):
    changed = degrade(np.dstack([GREY] * 3), f"{name}:2", 0)
    assert (changed == changed[..., :1]).all()
    assert (changed[..., 0] != GREY).any()


def test_conditions_together_are_applied_in_the_order_written_and_grow_together():
    np.testing.assert_array_equal(degrade(COLOUR, "jpeg:2+blur:1"), degrade(degrade(COLOUR, "jpeg:2"), "blur:1"))
    (both,) = conditions_of([" Haze:2 + blur:1"])
    assert both.words == "transmission 0.6 and σ = 1 px"
    assert both.at(1).label == "haze:1+blur:0.5"
    assert labels(["haze+blur"]) == ["haze:1+blur:1", "haze:2+blur:2", "haze:3+blur:3"]
    assert labels(["haze+blur:1", "haze:2+blur:1"]) == ["haze:1+blur:1", "haze:2+blur:1", "haze:3+blur:1"]


def test_the_sensor_chooses_only_where_no_condition_is_named():
    assert labels([], "optical")[::3] == ["haze:1", "cloud:1", "blur:1", "resolution:1", "low-light:1", "jpeg:1"]
    assert "speckle:1" in labels([], "sar")
    assert "haze:1" not in labels([], "sar")
    assert "stripes:1" in labels([], "thermal")
    assert labels(["haze:2"], "sar") == ["haze:2"]
    with pytest.raises(InputError, match="unknown sensor"):
        conditions_of([], "sonar")


def test_a_random_condition_covers_the_sensors_kinds_and_levels():
    rng = np.random.default_rng(0)
    drawn = [random_condition(rng, "sar") for _ in range(200)]
    assert {condition.name for condition in drawn} == set(SENSORS["sar"])
    assert stats.kstest([condition.level for condition in drawn], stats.uniform(0, 3).cdf).pvalue > 0.01
    assert {random_condition(rng, among=["haze:2", "blur:1"]).label for _ in range(20)} == {"haze:2", "blur:1"}


FORMS = {
    "floats": (lambda image: image.astype(np.float32) / 255, lambda image: (image * 255).round()),
    "channels first": (lambda image: image.transpose(2, 0, 1), lambda image: image.transpose(1, 2, 0)),
    "PIL": (Image.fromarray, np.asarray),
    "tensor": (lambda image: torch.tensor(image).permute(2, 0, 1), lambda image: image.permute(1, 2, 0)),
    "batch": (
        lambda image: torch.tensor(image).permute(2, 0, 1)[None] / 255,
        lambda batch: (batch[0].permute(1, 2, 0) * 255).round(),
    ),
    "list": (lambda image: [image], lambda images: images[0]),
    "alpha": (lambda image: np.dstack([image, GREY]), lambda image: image[..., :3]),
}


@pytest.mark.parametrize("form", FORMS)
def test_degrade_gives_the_same_pixels_in_each_form_and_leaves_its_input(form):
    into, back = FORMS[form]
    given = into(COLOUR.copy())
    changed = degrade(given, "cloud+low-light", 3)
    assert type(changed) is type(given)
    assert getattr(changed, "dtype", None) == getattr(given, "dtype", None)
    np.testing.assert_array_equal(back(changed), degrade(COLOUR, "cloud+low-light", 3))
    np.testing.assert_array_equal(back(given), COLOUR)


def test_degrade_draws_anew_without_a_seed_and_for_each_image():
    assert not np.array_equal(degrade(COLOUR, "stripes:3"), degrade(COLOUR, "stripes:3"))
    assert not np.array_equal(*degrade([COLOUR, COLOUR], "stripes:3", 0))


@pytest.mark.parametrize(
    ("image", "condition", "cause"),
    [
        (COLOUR / 1, None, "0 to 1"),
        (COLOUR.astype(np.uint16) * 257, None, "0 to 255"),
        (np.zeros((5, 5, 7)), None, "channels"),
        ("a.png", None, "should be an array"),
        (COLOUR, "haze+fog", "unknown condition 'fog'"),
        (COLOUR, 2, "cannot be int"),
    ],
)
def test_degrade_names_what_is_wrong(image, condition, cause):
    with pytest.raises(InputError, match=cause):
        degrade(image, condition)


def test_degrade_needs_no_torch():
    program = "import sys, advyolo.commands.degrade; assert 'torch' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


class SensorModel:
    """Like NRTK's, it needs each image's ground sample distance. It shows that in the pixels."""

    def __init__(self, **metadata):
        self.metadata = {"id": "sensor", **metadata}

    def __call__(self, batch):
        images, targets, metadata = batch
        return [np.full_like(images[0], 100 * metadata[0]["img_gsd"])], targets, metadata


def test_a_sensor_model_is_told_the_ground_sample_distance():
    (condition,) = conditions_of([SensorModel()])
    assert condition(COLOUR, Boxes.of(), np.random.default_rng(0), gsd=0.5).max() == 50
    assert degrade(COLOUR, SensorModel(img_gsd=0.25)).max() == 25
    with pytest.raises(InputError, match="not georeferenced"):
        degrade(COLOUR, SensorModel())
