"""What each target is given: conditions on the original pixels, its own framing, and scenes by tiles."""

from collections import Counter

import analytic
import cv2
import numpy as np
import pytest
from helpers import picture, put
from hypothesis import given, strategies as st

import advyolo
from advyolo.conditions import conditions_of
from advyolo.core.boxes import Boxes
from advyolo.datasets.dataset import Sample
from advyolo.datasets.images.image_file import ImageFile, write_png
from advyolo.datasets.scene_tiles import share_of_image, tiles_of
from advyolo.datasets.writing import write_description, write_labels
from advyolo.engine.cells import Cell
from advyolo.engine.experiment import Experiment
from advyolo.engine.setup import Setup
from advyolo.engine.variants import CLEAN, Conditioned


def recorder(name, imgsz=None):
    """A target that finds nothing, and the images that it was given."""
    seen = []
    options = {"imgsz": imgsz} if imgsz else {}
    return advyolo.Function(lambda image: seen.append(image) or ([], [], []), ["ship"], name, **options), seen


def one_image(folder, pixels):
    write_png(folder / "images" / "a.png", pixels)
    put(folder / "labels" / "a.txt", "0 0.5 0.5 0.01 0.01\n")
    write_description(folder, ["ship"])
    return folder


def test_a_condition_acts_on_the_original_pixels_whoever_else_is_audited(tmp_path):
    original = np.random.default_rng(0).integers(0, 256, (120, 180, 3), np.uint8)
    targets, seen = zip(recorder("small", 60), recorder("large", 90), recorder("own size"), strict=True)
    setup = Setup.open(one_image(tmp_path, original), {}, targets)
    with Experiment.open(setup, None, {}) as experiment:
        for target in setup.targets:
            experiment.for_target(target).scores([Conditioned(*conditions_of(["blur:2"]), 0)], [target])
    blurred = cv2.GaussianBlur(original, (0, 0), 2)
    for images, size in zip(seen, [(60, 40), (90, 60), (180, 120)], strict=True):
        np.testing.assert_array_equal(images[-1], cv2.resize(blurred, size))


def test_a_target_that_takes_full_size_gets_a_scene_whole(tmp_path):
    target, seen = recorder("system")
    setup = Setup.open(one_image(tmp_path, np.zeros((40, 2000, 3), np.uint8)), {}, [target], sampled=True)
    with Experiment.open(setup, None, {}) as experiment:
        experiment.run([Cell(advyolo.preset("noise", 4))], setup.targets)
    assert ({image.shape for image in seen}, seen[-1].max()) == ({(40, 2000, 3)}, 4)


def test_grey_images_stay_grey_under_conditions_and_noise(tmp_path):
    grey = np.random.default_rng(0).integers(30, 220, (90, 90, 1), np.uint8).repeat(3, 2)
    variants = [Conditioned(each, 0) for each in conditions_of(["haze:2", "low-light:2", "speckle:2", "jpeg:3"])]
    variants += [Cell(advyolo.preset(name, 8)) for name in ("noise", "smooth-noise")]
    target, seen = recorder("f", 64)
    setup = Setup.open(one_image(tmp_path, grey), {}, [target])
    with Experiment.open(setup, None, {}) as experiment:
        experiment.scores([CLEAN, *variants], setup.targets)
    assert len({image.tobytes() for image in seen}) == 7
    assert all((image == image[..., :1]).all() for image in seen)


@pytest.fixture(scope="module")
def blank_scene(tmp_path_factory):
    return ImageFile.open(picture(tmp_path_factory.mktemp("scene") / "a.png", 301, 170))


@given(st.integers(0, 1000), st.integers(40, 200))
def test_each_object_and_each_detection_belongs_to_one_tile(blank_scene, seed, side):
    """Many objects lie on the seams, and their detections are shifted, so some fall on the other side."""
    rng = np.random.default_rng(seed)
    centres = np.indices((16, 9)).reshape(2, -1).T * 20 + rng.integers(-3, 4, (144, 2))
    xyxy = np.hstack([centres - 6, centres + 6])
    labels = Boxes.of(xyxy[:100], np.zeros(100))
    found = Boxes.of(xyxy + np.tile(rng.uniform(-1, 1, (144, 2)), 2), np.zeros(144), np.arange(144))
    tiles = tiles_of(Sample("a", blank_scene, labels), side)
    owners = Counter()
    for tile in tiles:
        left, top, _, _ = tile.image.tile.window
        own = tile.image.own_detections(found.shifted(-left, -top), tile.boxes).scores.astype(int)
        owners.update(own.tolist())
        np.testing.assert_array_equal(tile.boxes.shifted(left, top).xyxy, xyxy[own[own < 100]])
    assert owners == dict.fromkeys(range(144), 1)
    assert sum(map(share_of_image, tiles)) == pytest.approx(1)


def test_scenes_are_sampled_by_tiles_and_all_tiles_score_as_the_whole_scenes(tmp_path):
    side = 64 + 48 * 4  # so that the tiles lie on the detector's grid
    for index in range(2):
        parts = [analytic.scene(16 * index + at) for at in range(16)]
        pixels = np.vstack([np.hstack([image for image, _ in parts[row : row + 4]]) for row in (0, 4, 8, 12)])
        boxes = Boxes.joined([each.shifted(64 * (at % 4), 64 * (at // 4)) for at, (_, each) in enumerate(parts)])
        write_png(tmp_path / "images" / f"{index}.png", pixels)
        write_labels(tmp_path / "labels" / f"{index}.txt", boxes[3:], (side, side), analytic.NAMES)
    write_description(tmp_path, analytic.NAMES)
    records = []
    for sampled in (False, True):
        setup = Setup.open(tmp_path, {}, [analytic.squares()], sampled=sampled)
        with Experiment.open(setup, tmp_path.with_name(f"run-{sampled}"), {}) as experiment:
            records.append(experiment.clean(setup.targets)["squares"].record())
            if sampled:
                first = experiment.on(4)
                cell = Cell(advyolo.preset("i-fgsm", 8, 8), tuple(setup.targets))
                (result,) = first.run([cell], setup.targets)
                assert first.pixels(cell, first.dataset.samples[0]).shape == (64, 64, 3)
                assert (experiment.missing(cell, *setup.targets), result.scores["squares"].recall.point) == (46, 0)
    whole, by_tiles = records
    assert (whole.images, by_tiles.images, by_tiles.tiles, whole.pairs_with(by_tiles)) == (2, 50, True, False)
    for figure in ("objects", "found_by_class", "false_alarms", "false_alarms_per_image"):
        assert by_tiles[figure] == pytest.approx(whole[figure])
    assert (sum(whole.objects.values()), whole.false_alarms_per_image) == (122, 3)
