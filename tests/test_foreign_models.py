"""Models of other makers, each against the way in which its own framework runs it."""

import json
from functools import partial

import cv2
import numpy as np
import onnx
import pytest
import torch
import torchvision
from helpers import CPU, detector, put
from test_adapters import tiny_transformers
from tiny import NAMES, SIDE, assert_among, calibrate, texture, tiny_yolo
from torchvision.models import detection
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
from torchvision.models.detection.transform import GeneralizedRCNNTransform
from torchvision.ops import box_convert
from torchvision.ops.feature_pyramid_network import LastLevelP6P7

import advyolo
from advyolo.attacks.loop import LinkedSource, perturb
from advyolo.core.boxes import Boxes
from advyolo.core.classes import ClassLink, ClassMap
from advyolo.core.errors import InputError
from advyolo.detectors.base import as_batch
from advyolo.detectors.handles import open_models
from advyolo.detectors.onnx import detector as onnx_detector

pytestmark = pytest.mark.filterwarnings("ignore")  # the exporter's
WIDE = texture(144, 72)
IMAGENET = torchvision.transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


class Exportable(torch.nn.Module):
    def __init__(self, network, run):
        super().__init__()
        self.network, self.run = network, run

    def forward(self, *inputs):
        return self.run(self.network, *inputs)


def export(path, module, inputs, outputs, layout=None, names=NAMES, **options):
    examples = (torch.rand(1, 3, SIDE, SIDE), torch.tensor([[SIDE, SIDE]]))[: len(inputs)]
    torch.onnx.export(module.eval(), examples, path, dynamo=False, input_names=inputs, output_names=outputs, **options)
    put(path.with_suffix(".names"), "\n".join(names))
    if layout:
        put(path.with_suffix(".layout"), layout)
    return path


def stretched_input(image):
    return as_batch([cv2.resize(image, (SIDE, SIDE))], CPU) / 255


def best_first(xyxy, labels, scores, size):
    found = Boxes.of(xyxy.detach(), labels.detach(), scores.detach()).clipped(size)
    return found[np.argsort(-found.scores)]


def gradient_of(loaded, image):
    assert loaded.source(torch.float32), loaded.no_gradients
    x = as_batch([image], CPU).requires_grad_()
    return torch.autograd.grad(loaded.source(torch.float32)(x).candidates.logits.clamp(-9, 9).sum(), x)[0].flatten()


def top_queries(boxes, logits, sizes):
    """The post-processing of RT-DETR's family: the best pairs of a query and a class, scaled to (width, height)."""
    corners = box_convert(boxes, "cxcywh", "xyxy") * sizes.repeat(1, 2)[:, None]
    scores, pairs = logits.sigmoid().flatten(1).topk(20)
    queries = pairs // logits.shape[2]
    return pairs - queries * logits.shape[2], corners.gather(1, queries[..., None].repeat(1, 1, 4)), scores


@pytest.fixture(scope="module")
def rtdetr(tmp_path_factory):
    return detector(tiny_transformers(tmp_path_factory.mktemp("rt"), "RTDetr", size={"height": SIDE, "width": SIDE}))


@pytest.mark.slow
def test_an_export_with_orig_target_sizes_is_read_and_has_gradients(tmp_path, rtdetr):
    def run(model, images, sizes):
        output = model(images)
        return top_queries(output.pred_boxes, output.logits, sizes)

    module = Exportable(rtdetr.runner.model, run)
    batches = {"images": {0: "N"}, "orig_target_sizes": {0: "N"}}
    path = export(tmp_path / "m.onnx", module, list(batches), ["labels", "boxes", "scores"], dynamic_axes=batches)
    labels, boxes, scores = module(stretched_input(WIDE), torch.tensor([[144, 72]]))
    for layout in (None, "layout: detections\noutputs: labels, boxes, scores"):
        if layout:
            put(tmp_path / "m.layout", layout)
        assert_among(best_first(boxes, labels, scores, (144, 72)), detector(path).predict([WIDE])[0])
    assert torch.cosine_similarity(gradient_of(detector(path), texture()), gradient_of(rtdetr, texture()), 0) > 0.99

    put(tmp_path / "m.names", "\n".join(NAMES[:2]))
    with pytest.raises(InputError, match="label 2; if its labels count from 1"):
        detector(path).predict([WIDE])


def test_a_gather_from_the_end_has_gradients(tmp_path):
    """So the exports of transformers pick their decoder's last layer."""

    def run(convolution, images):
        layers = convolution(images).flatten(2).transpose(1, 2).reshape(1, 9, 2, 7)
        return layers[:, :, -1, 4:], layers[:, :, -1, :4].sigmoid()

    layout = "layout: rtdetr\noutputs: pred_boxes, logits\nscores: logits"
    module = Exportable(torch.nn.Conv2d(3, 14, 32, 32), run)
    ours = detector(export(tmp_path / "m.onnx", module, ["pixel_values"], ["logits", "pred_boxes"], layout))
    images = as_batch([texture()], CPU).requires_grad_()
    (expected,) = torch.autograd.grad(module(images / 255)[0].sum(), images)
    torch.testing.assert_close(gradient_of(ours, texture()), expected.flatten(), atol=1e-6, rtol=1e-3)


def queries(background):
    """A DETR in miniature: nine queries, each with a box in fractions, three logits, and one that was never trained."""

    def run(convolution, images):
        rows = convolution(images).flatten(2).transpose(1, 2)
        spare = rows[..., 7:] - 6
        logits = [spare, rows[..., 4:7]] if background == "first" else [rows[..., 4:7], spare]
        return rows[..., :4].sigmoid(), torch.cat(logits, 2)

    torch.manual_seed(0)
    return Exportable(torch.nn.Conv2d(3, 8, 32, 32), run)


@pytest.mark.parametrize("background", ["first", "last"])
@pytest.mark.parametrize("told", ["not", "by layout", "by metadata"])
def test_rf_detrs_spare_logit_is_no_class(tmp_path, caplog, background, told):
    module = queries(background)
    layout = f"background: {background}" if told == "by layout" else None
    path = export(tmp_path / "m.onnx", module, ["input"], ["dets", "labels"], layout)
    first = int(background == "first")
    if told == "by metadata":
        written = {"num_classes": 3, "class_id_to_name": dict(enumerate(NAMES, first))}
        written |= {"means": IMAGENET.mean, "stds": IMAGENET.std}
        onnx.helper.set_model_props(model := onnx.load(path), {"rfdetr_inference": json.dumps(written)})
        onnx.save(model, path)
        path.with_suffix(".names").unlink()
    ours = detector(path)
    assert ("taken for the background" in caplog.text) == (told == "not")
    labels, boxes, scores = top_queries(*module(IMAGENET(stretched_input(WIDE))), torch.tensor([[144, 72]]))
    found = ours.predict([WIDE])[0].relabelled(ClassLink(ours.names, NAMES).to_data)
    assert_among(best_first(boxes, labels - first, scores, (144, 72)), found)
    assert gradient_of(ours, texture()).any()


def test_yolov7s_rows_of_seven_are_read(tmp_path):
    def run(network, images):
        rows = network(images)[0].transpose(1, 2)
        corners = box_convert(rows[..., :4], "cxcywh", "xyxy")
        scores, labels = rows[..., 4:].max(2, keepdim=True)
        kept = torchvision.ops.nms(corners[0], scores[0, :, 0], 0.45)
        first = torch.cat([scores[0] * 0, corners[0], labels[0].float(), scores[0]], 1)[kept[scores[0, kept, 0] > 0.2]]
        return torch.cat([first, first + 1])  # and rows of a second image, which must be left out

    module = Exportable(tiny_yolo(), run)
    ours = detector(export(tmp_path / "m.onnx", module, ["images"], ["output"]))
    rows = module(stretched_input(texture()))
    rows = rows[rows[:, 0] == 0]
    (found,) = ours.predict([texture()])
    assert len(found) == len(rows)
    assert_among(best_first(rows[:, 1:5], rows[:, 5], rows[:, 6], (SIDE, SIDE)), found, 3)
    assert not len(ours.predict([np.full((SIDE, SIDE, 3), 128, np.uint8)])[0])


def test_yolox_is_decoded_and_is_refused_by_name_as_yolov5(tmp_path):
    def run(levels, images):
        maps = torch.cat([level(images / 64 - 2).flatten(2) for level in levels], 2).transpose(1, 2)
        return torch.cat([maps[..., :4], maps[..., 4:].sigmoid()], 2)

    torch.manual_seed(0)
    module = Exportable(torch.nn.ModuleList(torch.nn.Conv2d(3, 8, stride, stride) for stride in (8, 16, 32)), run)
    path = export(tmp_path / "m.onnx", module, ["images"], ["output"], "layout: yolov5\ncolours: bgr\nstd: 1")
    with pytest.raises(InputError, match="layout: yolox"):
        detector(path)

    # As its own demo: BGR in grey levels, padded below, and decoded cell by cell.
    image = texture(SIDE, 64)
    (rows,) = module(as_batch([np.vstack([image[..., ::-1], np.full((32, SIDE, 3), 114, np.uint8)])], CPU))
    cells = torch.tensor([(x, y, s) for s in (8, 16, 32) for y in range(SIDE // s) for x in range(SIDE // s)])
    boxes = torch.cat([rows[:, :2] + cells[:, :2], rows[:, 2:4].exp()], 1) * cells[:, 2:]
    scores, labels = (rows[:, 4:5] * rows[:, 5:]).max(1)
    put(tmp_path / "m.layout", "layout: yolox")
    expected = best_first(box_convert(boxes, "cxcywh", "xyxy"), labels, scores, (SIDE, 64))
    assert_among(expected, detector(path).predict([image])[0], 5)
    assert gradient_of(detector(path), image).any()


@pytest.mark.parametrize(("given", "stated"), [("xyxy", "xywh"), ("cxcywh", "xyxy")])
def test_boxes_in_another_form_than_stated_are_refused(tmp_path, given, stated):
    def run(convolution, images):
        rows = convolution(images).flatten(2).transpose(1, 2).sigmoid()
        centres = torch.cartesian_prod(*[torch.arange(4.0, SIDE, 8)] * 2)[None]
        boxes = box_convert(torch.cat([centres, 20 * rows[..., :2]], 2), "cxcywh", given)
        return torch.cat([boxes, rows[..., 2:]], 2)

    module = Exportable(torch.nn.Conv2d(3, 5, 8, 8), run)
    with pytest.raises(InputError, match=r"its boxes are (not )?corners"):
        detector(export(tmp_path / "m.onnx", module, ["x"], ["y"], f"layout: rows\nboxes: {stated}"))


def test_an_unknown_second_input_is_named_with_the_way_on(tmp_path):
    module = Exportable(None, lambda _, images, factor: images * factor.sum())
    with pytest.raises(InputError, match=r"scale_factor.*FILE\.py:NAME"):
        detector(export(tmp_path / "m.onnx", module, ["image", "scale_factor"], ["y"], "layout: detections"))


def test_an_onnx_model_says_when_it_is_not_scored_on_the_gpu(tmp_path):
    path = export(tmp_path / "m.onnx", queries("last"), ["input"], ["dets", "labels"])
    assert [onnx_detector.load(path, torch.device(name)).scored_on for name in ("cpu", "meta")] == [None, "cpu"]


def test_a_module_on_the_cpu_takes_images_from_another_device(tmp_path):
    class FromAnywhere(torch.Tensor):
        """Stands in for a tensor on a GPU, which a module on the CPU cannot take until it is moved."""

        def to(self, device):
            return self.as_subclass(torch.Tensor)

    seen = []

    def run(_, images):
        seen.append(type(images))
        return torch.zeros(1, 5, 4), torch.zeros(1, 5, 3)

    module = advyolo.from_module(Exportable(torch.nn.Linear(1, 1), run), NAMES)
    loaded = open_models([module], torch.device("meta"), ClassMap())[0].load(torch.device("meta"))
    output = loaded.source(torch.float32)(torch.zeros(1, 3, 32, 32).as_subclass(FromAnywhere))
    assert (seen, loaded.scored_on) == ([torch.Tensor], "cpu")
    assert {output.candidates.logits.device.type, loaded.source(torch.float32).device.type} == {"meta"}


class OnlyPads(GeneralizedRCNNTransform):
    def __init__(self):
        super().__init__(0, 0, [0], [1])

    def resize(self, image, target=None):
        return image, target


def torchgeo_model(kind):
    """As TorchGeo's ObjectDetectionTask configures it."""
    torch.manual_seed(0)
    backbone = partial(resnet_fpn_backbone, backbone_name="resnet18", weights=None, norm_layer=torch.nn.BatchNorm2d)
    if kind == "faster-rcnn":
        anchors = AnchorGenerator((32, 64, 128, 256, 512), (0.5, 1.0, 2.0))
        model = detection.FasterRCNN(backbone(), 4, rpn_anchor_generator=anchors)
    elif kind == "fcos":
        anchors = AnchorGenerator(((8,), (16,), (32,), (64,), (128,), (256,)), ((1.0,),) * 6)
        model = detection.FCOS(backbone(extra_blocks=LastLevelP6P7(256, 256)), 4, anchor_generator=anchors)
        model.head.regression_head.bbox_reg.bias.data.fill_(1)
    else:
        sizes = ((16, 20, 25), (32, 40, 50), (64, 80, 101), (128, 161, 203), (256, 322, 406), (512, 645, 812))
        head = detection.retinanet.RetinaNetHead(256, 9, 4, norm_layer=partial(torch.nn.GroupNorm, 32))
        anchors = AnchorGenerator(sizes, ((0.5, 1.0, 2.0),) * 6)
        model = detection.RetinaNet(
            backbone(extra_blocks=LastLevelP6P7(512, 256)), 4, anchor_generator=anchors, head=head
        )
    model.transform, model.score_thresh = OnlyPads(), 0.001
    return calibrate(model, lambda x: model.backbone(x), 64)


def torchgeo_checkpoint(path, model, kind, lightning="2.6.0"):
    state = {f"model.{key}": value for key, value in model.state_dict().items()}
    settings = {"model": kind, "backbone": "resnet18", "weights": None, "in_channels": 3, "num_classes": 4}
    torch.save({"state_dict": state, "hyper_parameters": settings, "pytorch-lightning_version": lightning}, path)
    put(path.with_suffix(".names"), "\n".join(NAMES))
    return path


def predicted_by(model, image):
    with torch.no_grad():
        (result,) = model(list(as_batch([image], CPU) / 255))
    return Boxes.of(result["boxes"], result["labels"], result["scores"])


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["faster-rcnn", "fcos", "retinanet"])
def test_torchgeos_checkpoints_are_neither_normalised_nor_resized(tmp_path, kind):
    model, image = torchgeo_model(kind), texture(64, 48)
    ours = detector(torchgeo_checkpoint(tmp_path / "m.ckpt", model, kind))
    assert ours.takes_full_size
    assert_among(predicted_by(model, image), ours.predict([image])[0], closely=1e-5)


@pytest.mark.slow
def test_a_loaded_torchgeo_task_and_an_older_release(tmp_path):
    model, image = torchgeo_model("fcos"), texture(64, 48)
    ours = advyolo.from_torchvision(torch.nn.ModuleDict({"model": model}), NAMES)
    assert ours.names == ("__background__", *NAMES)
    assert_among(predicted_by(model, image), ours.predict([image])[0], closely=1e-5)
    member = LinkedSource(ours.source(torch.float32), ClassLink(ours.names, NAMES))
    assert perturb(advyolo.preset("i-fgsm", 4, 1), [member], [image], [Boxes.of([5, 5, 25, 25], [0])])[0].gradients_work

    model.transform = GeneralizedRCNNTransform(72, 1333, IMAGENET.mean, IMAGENET.std).eval()
    put(tmp_path / "m.layout", "torchgeo: 0.7.1\nmin_size: 72")
    older = detector(torchgeo_checkpoint(tmp_path / "m.ckpt", model, "fcos"))
    assert_among(predicted_by(model, image), older.predict([image])[0])
