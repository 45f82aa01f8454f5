"""A user's own system: named on the command line, given whole images, and attacked through its network."""

import json
import sys
from dataclasses import replace

import analytic
import cv2
import numpy as np
import pytest
import torch
from helpers import CPU, put
from hypothesis import given, strategies as st
from tiny import NAMES, SIDE, saved, texture, tiny_yolo

import advyolo
from advyolo.attacks.loop import LinkedSource
from advyolo.attacks.tiled import perturb_scene
from advyolo.core.boxes import Boxes, overlaps
from advyolo.core.classes import ClassLink, ClassMap
from advyolo.core.errors import InputError
from advyolo.core.pixels import tiles
from advyolo.datasets.images.image_file import write_png
from advyolo.datasets.reading import DatasetReader
from advyolo.detectors.base import as_batch
from advyolo.detectors.handles import open_models
from advyolo.detectors.systems import source as sliced_source, watching
from advyolo.detectors.systems.guessing import Slicing
from advyolo.detectors.systems.slices import Slice, Span
from advyolo.detectors.systems.watching import Watcher


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    return saved(tiny_yolo(), tmp_path_factory.mktemp("network") / "inner.pt")


@pytest.fixture(scope="module")
def textures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("textures")
    for seed in range(2):
        write_png(folder / f"{seed}.png", texture(200, 150, seed))
    return DatasetReader(folder).open()


def slicer(network, side=64, step=48, whole=True, change=lambda image: image, order=(0, 1, 2)):
    """A hand-written system, which lists its classes in its own `order`."""
    inner = open_models([network], CPU, ClassMap())[0].load(CPU)

    def detect(image):
        image = change(image)
        found = inner.predict([image]) if whole else []
        for top in sorted({min(y, image.shape[0] - side) for y in range(0, image.shape[0], step)}):
            for left in sorted({min(x, image.shape[1] - side) for x in range(0, image.shape[1], step)}):
                found.append(inner.predict([image[top : top + side, left : left + side]])[0].shifted(left, top))
        joined = Boxes.joined(found)
        return joined.xyxy, joined.scores, np.argsort(order)[joined.labels]

    return advyolo.Function(detect, [NAMES[index] for index in order])


def wrapped(system, network, dataset):
    outer, inner = open_models([system, network], CPU, ClassMap())
    return outer.wrapping(inner, dataset)


def assert_candidates_hold_detections(detector, image, source=None, found=None):
    """What is attacked is what is scored: the system's best detections are among the source's candidates."""
    found = detector.predict([image], 15)[0] if found is None else found
    boxes, logits = (source or detector.source(torch.float32))(as_batch([image], CPU)).candidates
    scores = logits[0].sigmoid().numpy()[:, found.labels].T
    centres = (boxes[0, :, :2] + boxes[0, :, 2:]).numpy() / 2
    is_inside = ((centres > found.xyxy[:, None, :2] - 2) & (centres < found.xyxy[:, None, 2:] + 2)).all(2)
    assert len(found) >= 3
    assert (is_inside & np.isclose(scores, found.scores[:, None], atol=0.02)).any(1).all()
    assert np.median(overlaps(found, Boxes.of(boxes[0], np.zeros(len(centres)))).max(1)) > 0.6


SYSTEM_FILE = """
import advyolo
from site_settings import NAMES

print("loading")


def detect(image):
    from site_boxes import BOX  # imported only when it is called

    print("detecting")
    return [BOX], [0.9], [0]


mine = advyolo.Function(detect, NAMES)
"""


def test_a_file_names_a_detector_and_imports_its_siblings(tmp_path, cli, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    data = analytic.dataset(tmp_path / "data", 1)
    put(tmp_path / "site" / "site_settings.py", f"NAMES = {dict(enumerate(analytic.NAMES))}")
    put(tmp_path / "site" / "site_boxes.py", f"BOX = {analytic.scene(0)[1].xyxy[0].tolist()}")
    file = put(tmp_path / "site" / "system.py", SYSTEM_FILE)
    result = cli("evaluate", "--data", data, "--target", f"{file}:mine", "--json")
    assert result.status == 0, result.err
    # One of two ships and no car. What the file prints must not spoil the JSON.
    assert json.loads(result.out)["mine"]["map"] == pytest.approx(0.25, abs=0.01)


def test_a_file_names_a_loaded_model(tmp_path, network):
    file = put(tmp_path / "mine.py", f"from ultralytics import YOLO\nmodel = YOLO({str(network)!r})")
    from_code, from_file = open_models([f"{file}:model", network], CPU, ClassMap())
    assert (from_code.name, from_code.given) == ("model", f"{file}:model")
    ours, theirs = (model.load(CPU).predict([texture()])[0] for model in (from_code, from_file))
    np.testing.assert_allclose(ours.xyxy, theirs.xyxy, atol=1e-3)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("detector = 1", "did you mean 'detector'"),
        ("def detect(image): ...", r"is a function.*advyolo\.Function"),
        ("raise SystemExit('usage')", "SystemExit: usage"),
        ("import absent_package", "ModuleNotFoundError"),
    ],
)
def test_a_file_that_gives_no_detector_is_refused_with_the_cause(tmp_path, code, message):
    with pytest.raises(InputError, match=message):
        open_models([f"{put(tmp_path / 'mine.py', code)}:detect"], CPU, ClassMap())


def test_a_path_never_runs_code(tmp_path):
    """Paths are what a study's spec, or any other file, gives."""
    put(tmp_path / "mine.py", f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    with pytest.raises(InputError, match="no such file"):
        open_models([tmp_path / "mine.py:model"], CPU, ClassMap())
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(("imgsz", "shape"), [(None, (900, 2100, 3)), (700, (300, 700, 3))])
def test_a_function_gets_images_at_their_own_size_unless_it_asks_otherwise(tmp_path, imgsz, shape):
    write_png(tmp_path / "images" / "scene.png", np.zeros((900, 2100, 3), np.uint8))
    put(tmp_path / "labels" / "scene.txt", "0 0.5 0.5 0.1 0.1")
    put(tmp_path / "classes.txt", "ship")
    shapes = []
    function = advyolo.Function(lambda image: shapes.append(image.shape) or ([], [], []), ["ship"], imgsz=imgsz)
    advyolo.evaluate(tmp_path, function)
    assert shapes == [shape]


def test_a_function_that_swaps_scores_and_labels_is_refused():
    function = advyolo.Function(lambda image: ([[0, 0, 9, 9]], [1], [0.9]), ["ship", "car"])
    with pytest.raises(InputError, match="boxes, scores, labels"):
        function.predict([texture()])


@st.composite
def spans(draw, limit):
    length = draw(st.integers(40, limit))
    start = draw(st.integers(0, limit - length))
    resized = draw(st.integers(48, 200))
    margin = draw(st.integers(0, 20))
    return Span(
        start, start + length, resized, margin, resized + margin + draw(st.integers(0, 20)), draw(st.booleans())
    )


@given(st.builds(Slice, spans(230), spans(170)))
def test_a_slice_is_found_to_the_pixel_and_cut_again_as_opencv_cut_it(part):
    convolution = torch.nn.Conv2d(3, 1, 1)

    def detect(image):
        convolution((as_batch([part.of_pixels(image)[..., ::-1]], CPU) - 120) / 58)
        return [], [], []

    assert Watcher(advyolo.Function(detect, NAMES)).slices((230, 170)) == [part]
    image = texture(230, 170)
    assert (part.of_batch(as_batch([image], CPU)) - as_batch([part.of_pixels(image)], CPU)).abs().max() <= 1
    box = Boxes.of([np.add(part.window, [3, 5, -11, -7])], [0])
    back = part.corners_in_image(torch.from_numpy(part.boxes_in_input(box).xyxy))
    np.testing.assert_allclose(back, box.xyxy, atol=1e-2)


@pytest.mark.parametrize(
    "settings",
    [{}, {"side": 96, "step": 70, "whole": False}, {"order": (2, 0, 1)}, {"change": lambda image: image[..., ::-1]}],
    ids=["enlarged and whole", "native", "other order of classes", "BGR for RGB"],
)
def test_the_gradients_are_those_of_the_systems_own_slices(network, textures, settings):
    model = wrapped(slicer(network, **settings), network, textures)
    assert model.wraps_truly(CPU)
    assert_candidates_hold_detections(model.load(CPU), texture(171, 133, seed=5))


def test_slices_are_found_behind_a_filter_that_shrinks_by_area(network, textures):
    def enhanced(image):
        return cv2.resize(cv2.convertScaleAbs(image, alpha=1.1), (100, 75), interpolation=cv2.INTER_AREA)

    slices = Watcher(slicer(network, change=enhanced, whole=False)).slices((200, 150))
    assert [part.window for part in slices] == [
        (0, 0, 128, 128),
        (0, 22, 128, 150),
        (72, 0, 200, 128),
        (72, 22, 200, 150),
    ]


def test_only_the_network_inside_counts_as_its_weights(network, textures, tmp_path):
    sibling = tiny_yolo()
    next(sibling.parameters()).data.mul_(torch.linspace(0.8, 1.2, 3))
    given_models = [slicer(network), network, saved(sibling, tmp_path / "sibling.pt")]
    system, inside, other = open_models(given_models, CPU, ClassMap())
    assert system.runs(inside, textures, CPU)
    assert not system.runs(other, textures, CPU)
    described = system.wrapping(inside, textures).how_it_wraps(CPU)
    assert described == f"the whole image at {SIDE} px, and slices at 1.5 times their size"


@pytest.mark.parametrize(("settings", "is_inside"), [({}, True), ({"gain": 0.3}, True), ({"rows": 8}, False)])
def test_a_network_that_agrees_on_clean_images_alone_is_another(tmp_path, settings, is_inside):
    """Another gain only calibrates the scores. Half the rows give the same scores until an image is changed."""
    inner = analytic.squares(threshold=8)

    def detect(image):
        (found,) = inner.predict([image])
        return found.xyxy, found.scores, found.labels

    given_models = [advyolo.Function(detect, analytic.NAMES), analytic.squares(threshold=8, **settings)]
    system, network = open_models(given_models, CPU, ClassMap())
    assert system.runs(network, DatasetReader(analytic.dataset(tmp_path, 2)).open(), CPU) == is_inside


SAHI_FILE = """
from sahi import AutoDetectionModel
from sahi.predict import get_sliced_prediction

import advyolo

model = AutoDetectionModel.from_pretrained("ultralytics", model_path={weights!r}, image_size=128)


def detect(image):
    found = get_sliced_prediction(image, model, slice_height=112, slice_width=112, verbose=0).object_prediction_list
    boxes = [each.bbox.to_xyxy() for each in found]
    return boxes, [each.score.value for each in found], [each.category.id for each in found]


detector = advyolo.Function(detect, model.category_names)
"""


@pytest.mark.slow
def test_sahis_sliced_inference_falls_to_the_network_that_it_wraps(world, tmp_path, cli):
    pytest.importorskip("sahi")
    file = put(tmp_path / "sliced.py", SAHI_FILE.format(weights=str(world.v8)))
    models = "--target", f"{file}:detector", "--wraps", world.v8, "--imgsz", 128
    effort = "--limit", 2, "--eps", 8, "--steps", 3, "--attack", "noise", "--no-conditions"
    result = cli("audit", "--data", world.data, *models, *effort, "--out", tmp_path / "run", "--json")
    assert result.status == 0, result.err
    assert result.json["wrapped"] == {"detector": "the whole image at 128 px, and slices at 1.14 times their size"}
    cells = [*result.json["attacks"], *result.json["white_box"]]
    lost = {cell["name"]: cell["asr"]["detector"] for cell in cells if cell["eps"] == 8}
    assert lost["noise"] < 0.5 and lost["auto-white-box"] > 0.9, lost


@pytest.mark.parametrize(("side", "step", "exact"), [(128, 96, True), (70, 41, False)])
def test_a_network_out_of_sight_has_its_slices_guessed(network, textures, monkeypatch, side, step, exact):
    monkeypatch.setattr(watching, "_is_batch_of_images", lambda value: False)
    detector = wrapped(slicer(network, side, step), network, textures).load(CPU)
    assert detector.survey().usage.exact == exact
    if exact:
        assert_candidates_hold_detections(detector, texture(240, 133, seed=5))


def test_recomputing_slices_to_save_memory_changes_no_gradient(network, textures, monkeypatch):
    source = wrapped(slicer(network), network, textures).load(CPU).source(torch.float32)
    objects = [Boxes.of([[20, 30, 50, 60], [130, 90, 170, 120]], [0, 2])]
    gradients = []
    for held in (10**9, 0):
        monkeypatch.setattr(sliced_source, "_HELD_PIXELS", held)
        images = as_batch([texture(200, 150)], CPU).requires_grad_()
        output = source(images)
        total = output.training_loss(objects) + output.candidates_near(objects).boxes.mean() + output.features[0].mean()
        gradients.append(torch.autograd.grad(total, images)[0])
    assert gradients[0].any()
    torch.testing.assert_close(*gradients)


def test_a_tile_of_a_scene_is_attacked_on_the_scenes_own_slices(network, textures, monkeypatch):
    monkeypatch.setattr(sliced_source, "_TILE_SIDE", 200)
    detector = wrapped(slicer(network, whole=False), network, textures).load(CPU)
    source = detector.source(torch.float32)
    scene = texture(310, 100)
    tile = tiles((310, 100), 200)[1]
    (clean,) = detector.predict([scene])
    in_core = clean[clean.xyxy[:, 0] > tile.core[0] + 20][:10].shifted(-tile.window[0], 0)
    assert_candidates_hold_detections(detector, tile.cut(scene), source.within((310, 100), tile), in_core)

    member = LinkedSource(source, ClassLink(NAMES, NAMES))
    attacked = perturb_scene(advyolo.preset("tog-vanish", 4, 3), [member], scene, clean[:4], 200, 0, None, 1).pixels
    assert np.abs(attacked.astype(int) - scene).max() == 4
    assert detector.predict([attacked])[0].scores[:20].sum() < 0.9 * clean.scores[:20].sum()


@given(st.integers(40, 3000), st.integers(40, 3000), st.sampled_from([256, 512, 640]), st.sampled_from([0, 0.2, 0.25]))
def test_guessed_windows_are_sahis(width, height, side, overlap):
    slicing = pytest.importorskip("sahi.slicing")
    theirs = slicing.get_slice_bboxes(height, width, side, side, False, overlap, overlap)
    ours = replace(Slicing(side, 640), overlap=overlap).slices((width, height))
    assert {part.window for part in ours} == set(map(tuple, theirs))
