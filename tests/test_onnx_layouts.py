"""ONNX files without Ultralytics' metadata, and layouts that must be refused."""

import cv2
import numpy as np
import onnx
import pytest
import torch
from helpers import CPU, detector, put
from tiny import NAMES, SIDE, assert_among, exported, saved, texture, tiny_yolo

import advyolo
from advyolo.core.classes import ClassMap
from advyolo.core.errors import InputError
from advyolo.detectors.base import as_batch
from advyolo.detectors.handles import open_models

pytestmark = pytest.mark.filterwarnings("ignore")  # the exporter's
MEAN, STD = torch.tensor([120.0, 110, 100]).view(3, 1, 1), torch.tensor([58.0, 57, 56]).view(3, 1, 1)


class Foreign(torch.nn.Module):
    """One network, as another framework would take its image and give its rows."""

    def __init__(self, before, after):
        super().__init__()
        self.network, self.before, self.after = tiny_yolo(), before or (lambda x: x), after or (lambda y: y)

    def forward(self, x):
        return self.after(self.network(self.before(x))[0])


def foreign(path, layout=None, before=None, after=None, example=None, **options):
    example = torch.zeros(1, 3, SIDE, SIDE) if example is None else example
    torch.onnx.export(Foreign(before, after).eval(), example, path, dynamo=False, input_names=["x"], **options)
    put(path.with_suffix(".names"), "\r\n".join(NAMES))
    return put(path.with_suffix(".layout"), layout).with_suffix(".onnx") if layout else path


def with_objectness(y):
    objectness = y[:, 4:].amax(1, keepdim=True).sqrt()
    return torch.cat([y[:, :4], objectness, y[:, 4:] / objectness], 1).transpose(1, 2)


def best_rows(y):
    rows = y.transpose(1, 2)
    scores, labels = rows[..., 4:].max(2, keepdim=True)
    corners = torch.cat([rows[..., :2] - rows[..., 2:4] / 2, rows[..., :2] + rows[..., 2:4] / 2], 2) / SIDE
    return torch.cat([corners, scores, labels.float()], 2).gather(1, scores.topk(5, 1)[1].expand(-1, -1, 6))


def apart(y, scores):
    return scores(y[:, 4:].transpose(1, 2)), y[:, :4].transpose(1, 2)


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return detector(saved(tiny_yolo(), tmp_path_factory.mktemp("reference") / "m.pt"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layout", "how"),
    [
        ("layout: yolov8", {}),
        ("\ufeffLayout: YOLOv5\r\n", {"after": with_objectness}),
        ("layout: yolov8\ncolours: bgr\nstd: 1", {"before": lambda x: x.flip(1) / 255}),
        ("layout: yolov8\nmean: [120, 110, 100]\nstd: 58, 57, 56", {"before": lambda x: (x * STD + MEAN) / 255}),
        (
            "layout: yolov8",
            {"before": lambda x: x.permute(0, 3, 1, 2) / 255, "example": torch.zeros(1, SIDE, SIDE, 3).byte()},
        ),
        (
            "layout: rows\noutputs: b, a\nscores: logits",
            {"after": lambda y: apart(y, torch.logit), "output_names": ["a", "b"]},
        ),
        ("layout: yolov8\nimgsz: 96", {"dynamic_axes": {"x": {2: "height", 3: "width"}}}),
    ],
    ids=["plain", "objectness", "bgr", "normalised", "bytes", "apart", "dynamic"],
)
def test_a_stated_layout_gives_the_networks_detections_and_gradients(tmp_path, reference, layout, how):
    ours = detector(foreign(tmp_path / "m.onnx", layout, **how))
    assert ours.names == NAMES
    assert_among(reference.predict([texture()])[0], ours.predict([texture()])[0])
    assert ours.source(torch.float32), ours.no_gradients
    images = as_batch([texture()], CPU).requires_grad_()
    totals = [each.source(torch.float32)(images).candidates.logits.sum() for each in (ours, reference)]
    found, expected = (torch.autograd.grad(total, images)[0].flatten() for total in totals)
    assert torch.cosine_similarity(found, expected, 0) > 0.99


def test_detections_in_fractions_with_their_labels_apart(tmp_path, reference):
    def after(y):
        return best_rows(y)[..., :5], best_rows(y)[..., 5].long()

    layout = "layout: detections\nunits: fractions\noutputs: [dets, labels]"
    ours = detector(foreign(tmp_path / "m.onnx", layout, after=after, output_names=["dets", "labels"]))
    assert_among(ours.predict([texture()])[0], reference.predict([texture()])[0], 3)
    assert ours.source(torch.float32), ours.no_gradients


@pytest.mark.parametrize("resize", ["corner", "stretch"])
def test_stated_resizing(tmp_path, reference, resize):
    ours, image = detector(foreign(tmp_path / "m.onnx", f"layout: yolov8\nresize: {resize}")), texture(SIDE, 48)
    if resize == "corner":
        (expected,) = reference.predict([np.vstack([image, np.full_like(image, 114)])])
    else:
        expected = reference.predict([cv2.resize(image, (SIDE, SIDE))])[0].resized((SIDE, SIDE), (SIDE, 48))
    assert_among(expected.clipped((SIDE, 48)), ours.predict([image])[0])


@pytest.mark.slow
def test_a_detr_of_transformers_scores_as_its_folder(tmp_path):
    from test_adapters import tiny_transformers

    theirs, path = detector(tiny_transformers(tmp_path / "detr")), tmp_path / "m.onnx"
    outputs = {"output_names": ["logits", "pred_boxes"], "dynamo": False}
    torch.onnx.export(theirs.runner.model, torch.zeros(1, 3, SIDE, SIDE), path, **outputs)
    put(tmp_path / "m.names", "\n".join(NAMES))
    normal = "mean: 123.675, 116.28, 103.53\nstd: 58.395, 57.12, 57.375"
    put(tmp_path / "m.layout", f"layout: rtdetr\noutputs: pred_boxes, logits\nscores: softmax\n{normal}")
    assert_among(theirs.predict([texture()])[0].clipped((SIDE, SIDE)), detector(path).predict([texture()])[0])
    assert detector(path).source(torch.float32), detector(path).no_gradients


def test_an_export_of_yolov5s_repository_needs_nothing_stated(tmp_path, reference):
    model = onnx.load(path := foreign(tmp_path / "m.onnx", after=with_objectness))
    onnx.helper.set_model_props(model, {"stride": "32", "names": str(dict(enumerate(NAMES)))})
    onnx.save(model, path)
    assert_among(reference.predict([texture()])[0], detector(path).predict([texture()])[0])


def test_an_old_yolov10_export_scores_what_it_finds(real):
    case = real.parent / "cases" / "onnx-v10"
    assert advyolo.evaluate(case / "data", case / "v10.onnx")["v10"]["map"] == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layout", "how", "cause"),
    [
        (None, {}, r"lacks Ultralytics' metadata; in m\.layout"),
        ("layout: yolov5", {}, r"shape \[1, 7, 189\], is not understood"),
        ("layout: yolov8", {"after": lambda y: y[:, :6]}, "not understood as boxes and scores for 3 classes"),
        ("layout: yolov8", {"after": lambda y: torch.cat([y[:, :4], y[:, 4:].logit()], 1)}, "not understood"),
        ("layout: detections", {"after": best_rows}, "not understood"),
        ("layout: yolo8", {}, "unknown layout 'yolo8'; did you mean 'yolov8'"),
        ("layout: yolov8\ncolour: bgr", {}, "unknown key 'colour'"),
        ("layout: yolov8\nstd: 0", {}, "std should be above 0"),
        ("layout: yolov8\nmean: [1, 2]", {}, "one for each channel"),
        ("layout: rows\noutputs: a, b", {}, "unknown output 'a'"),
        ("layout: rows\nscores: logits", {}, "needs 'outputs'"),
        ("colours: bgr", {}, "'layout' is missing"),
        ("layout: yolov8", {"dynamic_axes": {"x": {2: "h", 3: "w"}}}, "takes any size"),
        ("layout: yolov8", {"before": lambda x: x[:, :3], "example": torch.zeros(1, 4, 96, 96)}, "takes 4 channels"),
    ],
)
def test_what_is_not_understood_is_refused(tmp_path, layout, how, cause):
    with pytest.raises(InputError, match=cause):
        detector(foreign(tmp_path / "m.onnx", layout, **how))


def test_a_grey_export_scores_as_its_checkpoint(tmp_path):
    path = exported(tiny_yolo(channels=1), tmp_path)
    assert_among(*(detector(each).predict([texture()])[0] for each in (path.with_suffix(".pt"), path)))


def test_every_file_that_decides_a_result_is_in_the_digest(tmp_path):
    path = foreign(tmp_path / "m.onnx", "layout: yolov8")
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="weights.bin")
    weights, digests = np.fromfile(tmp_path / "weights.bin", np.float32), []
    for name, content in (
        ("other.txt", "a"),
        ("m.names", "a\nb\nc"),
        ("m.layout", "layout: yolov8\ncolours: bgr"),
        ("weights.bin", (weights * 0.99).tobytes()),
    ):
        put(tmp_path / name, content)
        digests.append(open_models([path], CPU, ClassMap())[0].digest)
    assert len(set(digests)) == 4
    assert detector(path).source(torch.float32)
