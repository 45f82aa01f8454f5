"""Models and images in memory, typed results, and what a call does to its caller's process."""

import copy
import json
import os
import pickle
import re
import subprocess
import sys
from pathlib import Path

import analytic
import numpy as np
import pytest
import torch
from helpers import detector, fingerprint, mean_ap

import advyolo
from advyolo.metrics.outcomes import outcomes

DOCS = Path(__file__).parents[1] / "docs"


def example(page, heading):
    return re.search(rf"# {heading}\n.*?```python\n(.*?)```", (DOCS / page).read_text(), re.S)[1]


@pytest.fixture
def loaded(world):
    from ultralytics import YOLO

    return YOLO(world.v8)


FORMS = {
    "array": lambda images: images[0],
    "list": list,
    "stack": np.stack,
    "floats": lambda images: images[0] / np.float32(255),
    "tensor": lambda images: torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2) / 255,
}


@pytest.mark.parametrize("form", FORMS)
def test_perturb_returns_the_form_that_it_was_given(form):
    given = FORMS[form]([analytic.scene(index)[0] for index in range(2)])
    before = copy.deepcopy(given)
    attacked = advyolo.perturb(analytic.squares(), given, eps=5, steps=2)
    assert type(attacked) is type(given)
    attacked, given = np.asarray(attacked), np.asarray(given)
    assert (attacked.shape, attacked.dtype) == (given.shape, given.dtype)
    assert np.abs(attacked.astype(float) - given).max() == pytest.approx(5 if given.max() > 1 else 5 / 255, abs=1e-6)
    np.testing.assert_array_equal(given, before)


@pytest.mark.parametrize(
    "boxes",
    [
        lambda truth: None,
        lambda truth: truth.xyxy,
        lambda truth: np.column_stack([truth.xyxy, truth.labels]).tolist(),
        lambda truth: {"boxes": torch.from_numpy(truth.xyxy), "labels": torch.from_numpy(truth.labels)},
    ],
)
def test_perturb_hides_the_objects_however_they_are_given(boxes):
    (image, truth), model = analytic.scene(0), analytic.squares()
    attacked = advyolo.perturb(model, image, boxes(truth), attack="i-fgsm", eps=6, steps=6)
    assert [outcomes(*model.predict([each]), truth, 0.25)["found"] for each in (image, attacked)] == [4, 0]


@pytest.mark.parametrize("part", [lambda model: model, lambda model: model.model])
def test_a_loaded_model_serves_as_its_file_does_and_is_left_unchanged(world, scenes, loaded, part):
    loaded.model.train()
    before = copy.deepcopy(loaded.model.state_dict()), str(loaded.model)
    options = {"eps": 8, "steps": 2}
    ours, files = (advyolo.perturb(model, scenes.images[0], **options) for model in (part(loaded), world.v8))
    np.testing.assert_array_equal(ours, files)
    assert list(advyolo.evaluate(world.data, part(loaded), limit=4).values()) == list(
        advyolo.evaluate(world.data, world.v8, limit=4).values()
    )
    assert advyolo.info(part(loaded))["gflops"] == advyolo.info(world.v8)["gflops"]
    torch.testing.assert_close(loaded.model.state_dict(), before[0], rtol=0, atol=0)
    assert (str(loaded.model), loaded.model.training) == (before[1], True)


def test_a_model_that_has_predicted_can_be_attacked_and_predict_again(scenes, loaded):
    (before,) = loaded.predict(scenes.images[0], verbose=False)
    assert (advyolo.perturb(loaded, scenes.images[0], eps=8, steps=2) != scenes.images[0]).mean() > 0.5
    assert torch.equal(loaded.predict(scenes.images[0], verbose=False)[0].boxes.data, before.boxes.data)


@pytest.mark.slow
def test_a_loaded_model_is_trained_as_a_copy(world, loaded, tmp_path):
    before = copy.deepcopy(loaded.model.state_dict())
    assert advyolo.train(world.data, loaded, tmp_path / "m.pt", epochs=0.5, limit=6).map50 > 0.3
    torch.testing.assert_close(loaded.model.state_dict(), before, rtol=0, atol=0)


IMAGE = np.zeros((64, 64, 3), np.uint8)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: advyolo.evaluate(IMAGE, "m.pt"), "data: cannot be ndarray"),
        (lambda: advyolo.evaluate("data", 3), "target: cannot be int"),
        (lambda: advyolo.evaluate("data", lambda image: image), "target: cannot be function"),
        (lambda: advyolo.audit("data", "m.pt", None), "out: cannot be NoneType"),
        (lambda: advyolo.audit("data", "m.pt", "run", eps="4"), "eps: cannot be str"),
        (lambda: advyolo.attack("data", "m.pt", "out", limit=2.5), "limit: cannot be float"),
        (lambda: advyolo.perturb(torch.nn.Conv2d(3, 3, 1), IMAGE), "from_module"),
        (lambda: advyolo.perturb(analytic.squares(), "a.png"), r"array \[H, W, 3\]"),
        (lambda: advyolo.perturb(analytic.squares(), IMAGE.T), r"array \[H, W, 3\]"),
        (lambda: advyolo.perturb(analytic.squares(), IMAGE + 2.0), "0 to 1"),
        (lambda: advyolo.perturb(analytic.squares(), IMAGE, [[0.1, 0.1, 0.5, 0.5]]), "in pixels"),
        (lambda: advyolo.perturb(analytic.squares(), IMAGE, [[1, 1, 9, 9, 2]]), "from 0 to 1"),
        (lambda: advyolo.perturb(analytic.squares(), [IMAGE] * 2, [[]]), "for each image"),
        (lambda: advyolo.perturb(analytic.squares(), IMAGE, eps=8 / 255), "grey levels"),
        (lambda: advyolo.perturb(analytic.squares(module=torch.nn.Identity()), IMAGE), "should return boxes"),
    ],
)
def test_a_wrong_kind_of_argument_is_named(call, cause):
    with pytest.raises(advyolo.InputError, match=cause):
        call()


def test_the_documented_module_is_a_source_and_a_target(world, scenes, tmp_path, monkeypatch):
    code = example("extending.md", "Any PyTorch module")
    assert len(code.splitlines()) < 30
    monkeypatch.chdir(tmp_path)
    Path("best.pt").symlink_to(world.v8)
    exec(code, names := {"image": scenes.images[0]})
    before, after = (
        mean_ap(names["mine"].predict([x]), scenes.objects[:1]) for x in (names["image"], names["attacked"])
    )
    assert before == pytest.approx(mean_ap(detector(world.v8).predict(scenes.images[:1]), scenes.objects[:1]), abs=0.01)
    assert after < 0.5 * before


def test_a_result_is_its_json_with_attributes_and_shows_as_a_table(tmp_path):
    result = advyolo.evaluate(analytic.dataset(tmp_path, 2), analytic.squares("<b>"), limit=np.int64(2))
    assert json.loads(json.dumps(result)) == result == pickle.loads(pickle.dumps(result))
    assert result["<b>"].map == result["<b>"]["map"] == 1
    assert re.search(r"<b> +1\.000 +1\.000", repr(result))
    assert re.search(r"<t[hd][^>]*>&lt;b&gt;</t[hd]>", result._repr_html_())


@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad, lambda: torch.autocast("cpu")])
def test_the_callers_mode_changes_no_byte(world, tmp_path, mode):
    model = tmp_path / "m.pt"  # a new file, so that it is first loaded in that mode
    model.write_bytes(world.v8.read_bytes())
    options = {"steps": 2, "limit": 2}
    with mode():
        assert advyolo.attack(world.data, model, tmp_path / "inside", **options).broken_gradients == []
    advyolo.attack(world.data, model, tmp_path / "outside", **options)
    assert fingerprint(tmp_path / "inside", "*.png") == fingerprint(tmp_path / "outside", "*.png")


@pytest.mark.slow
def test_a_call_leaves_its_process_as_it_found_it(world, real, tmp_path):
    script = f"""
import ctypes, os, warnings, cv2, numpy, torch, rasterio, matplotlib
from PIL import Image
def state():
    return (dict(os.environ), Image.MAX_IMAGE_PIXELS, Image.core.get_block_size(), cv2.getNumThreads(),
        torch.get_num_threads(), torch.get_rng_state().tolist(), numpy.get_printoptions(), str(torch.ones(1) / 3),
        [f for f in warnings.filters if "rasterio" in str(f) or "geotransform" in str(f)])
ctypes.CDLL(None).__class__.mallopt = None
before = state()
import advyolo
advyolo.attack({str(real / "geotiff")!r}, {str(world.source)!r}, {str(tmp_path)!r}, steps=1)
assert state() == before, [(a, b) for a, b in zip(state(), before) if a != b]
"""
    subprocess.run([sys.executable, "-c", script], check=True, env=os.environ | {"OMP_NUM_THREADS": "2"})
