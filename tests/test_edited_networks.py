"""Ultralytics networks that people have changed: layers of their own, edited classes, and `single_cls=True`."""

import numpy as np
import pytest
import torch
from helpers import CPU, FAST, detector, member, put
from tiny import HEADS, NAMES, SIDE, assert_among, calibrate, saved, texture, tiny_yolo
from torch import nn

import advyolo
from advyolo.attacks.loop import perturb
from advyolo.core.boxes import Boxes
from advyolo.core.errors import InputError
from advyolo.detectors.base import as_batch
from advyolo.detectors.yolo import loading
from advyolo.networks import building, checkpoints, upstream

IMAGE = texture()


class Gate(nn.Module):
    """Channel attention, as papers add it."""

    def __init__(self, channels=16):
        super().__init__()
        self.weigh = nn.Conv2d(channels, channels, 1)
        self.forgotten = nn.Linear(2, 2)

    def forward(self, x):
        return 2 * x * self.weigh(x.mean((2, 3), keepdim=True)).sigmoid()


class Spectral(nn.Module):
    """Its kernel does not exist for bfloat16."""

    def forward(self, x):
        return torch.fft.ifft2(torch.fft.fft2(x)).real


class GatedHead(upstream.Detect):
    def forward(self, x):
        return super().forward([self.gate(x[0]), *x[1:]])


class ForeignHead(nn.Module):
    """A head that is no `Detect`, as most papers' are."""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return self.inner(x)


def with_own_layer(network, _):
    network.model[3].cv2 = nn.Sequential(network.model[3].cv2, Gate())


def with_float32_layer(network, _):
    network.model[3].cv2 = nn.Sequential(network.model[3].cv2, Spectral())


def with_own_head(network, _):
    network.model[-1].__class__ = GatedHead
    network.model[-1].gate = Gate()


def with_foreign_head(network, _):
    building.replace_layer(network, network.model[-1], ForeignHead(network.model[-1]))


def with_edited_block(network, patch):
    stock = upstream.C2f.forward
    patch.setattr(upstream.C2f, "forward", lambda self, x: self.attention(stock(self, x)))
    network.model[3].attention = Gate()


def with_edited_convolution(network, patch):
    """Folding BatchNorm would switch to `forward_fuse`, which lacks the edit."""
    stock = upstream.Conv.forward
    patch.setattr(upstream.Conv, "forward", lambda self, x: stock(self, x) * getattr(self, "gain", 1))
    network.model[2].gain = nn.Parameter(torch.rand(16, 1, 1) + 0.5)


def with_edited_wiring(network, patch):
    stock = upstream.DetectionModel.predict
    patch.setattr(upstream.DetectionModel, "predict", lambda self, x, **how: stock(self, x.flip(1), **how))


def own_predictions(network):
    """By the network's forward pass and Ultralytics' NMS."""
    from ultralytics.utils.nms import non_max_suppression

    with torch.no_grad():
        (rows,) = non_max_suppression(network(as_batch([IMAGE], "cpu") / 255), 0.001, 0.7)
    return Boxes.of(rows[:, :4], rows[:, 5], rows[:, 4]).clipped((SIDE, SIDE))


def assert_can_be_attacked(model, attack):
    (result,) = perturb(advyolo.preset(attack, 4, 2), [member(model, FAST)], [IMAGE], [Boxes.of([20, 30, 60, 70], [0])])
    assert result.gradients_work


@pytest.mark.parametrize("head", HEADS)
def test_stock_networks_take_the_fast_pass(head):
    assert loading.load(tiny_yolo(head), CPU).runner.own_output is None


@pytest.mark.parametrize(
    ("change", "is_fast"),
    [
        (with_own_layer, True),
        (with_float32_layer, True),
        (with_edited_block, True),
        (with_own_head, False),
        (with_foreign_head, False),
        (with_edited_convolution, False),
        (with_edited_wiring, False),
    ],
)
def test_a_loaded_network_is_scored_as_its_own_code_runs_it(monkeypatch, change, is_fast):
    network = tiny_yolo()
    change(network, monkeypatch)
    calibrate(network, network)
    loaded = detector(network)
    assert_among(own_predictions(network), loaded.predict([IMAGE])[0])
    assert (loaded.runner.own_output is None) == is_fast
    for attack in "mi-fgsm", "osfd":  # which climb the loss, and disturb the features
        assert_can_be_attacked(network, attack)


@pytest.mark.parametrize("head", ["OBB", "Segment", "Pose", "RTDETRDecoder"])
def test_an_own_forward_pass_is_decoded_for_each_task(monkeypatch, head):
    network = tiny_yolo(head)
    expected = detector(network).predict([np.ascontiguousarray(texture(96, 60)[..., ::-1])])[0]
    stock = type(network).predict
    monkeypatch.setattr(type(network), "predict", lambda self, x, **how: stock(self, x.flip(1), **how))
    assert_among(expected, detector(network).predict([texture(96, 60)])[0], 5)


def test_a_head_whose_output_is_not_ultralytics_is_refused(monkeypatch):
    network = tiny_yolo()
    with_foreign_head(network, monkeypatch)
    monkeypatch.setattr(ForeignHead, "forward", lambda self, x: self.inner(x)[0][:, [0, 1, 2, 3, 4, 4, 5, 6]])
    with pytest.raises(InputError, match="not boxes and scores for 3 classes"):
        detector(network)


@pytest.mark.parametrize(
    ("place", "name", "added"),
    [
        ("model.3", "attention", lambda: nn.Conv2d(16, 16, 1)),
        ("model.3.m.0", "pooling", lambda: nn.AvgPool2d(3, 1, 1)),
        ("model.7", "shares", lambda: nn.Parameter(torch.ones(2))),
        ("model.8", "gates", lambda: nn.ModuleList([nn.Conv2d(16, 16, 1)])),
    ],
)
def test_layers_that_the_installed_classes_never_call_are_refused(tmp_path, place, name, added):
    network = tiny_yolo()
    setattr(network.get_submodule(place), name, added())
    for given in saved(network, tmp_path / "m.pt"), network:
        with pytest.raises(InputError, match=rf"never called, {place}\.{name} .*FILE\.py:NAME"):
            detector(given)


OWN_FILE = """
import torch
from ultralytics import YOLO

class Shift(torch.nn.Module):
    def forward(self, x):
        return x.roll(1, 1)

model = YOLO({!r})
model.model.model[3].cv2.act = Shift()
model.predict(torch.zeros(1, 3, 96, 96), verbose=False)  # which caches tensors that have no gradients
"""


@pytest.mark.slow
def test_own_layers_come_through_a_python_file(tmp_path):
    network = tiny_yolo()
    file = put(tmp_path / "mine.py", OWN_FILE.format(str(saved(network, tmp_path / "m.pt"))))
    network.model[3].cv2.act = nn.Identity()
    network.model[3].register_forward_hook(lambda _, __, x: x.roll(1, 1))
    assert_among(own_predictions(network), detector(f"{file}:model").predict([IMAGE])[0])
    assert_can_be_attacked(f"{file}:model", "auto-white-box")


@pytest.mark.parametrize(("classes", "names"), [(3, NAMES), (1, ["item"])], ids=["before 2025", "since"])
def test_a_single_class_checkpoint_finds_objects_as_ultralytics_validates_it(tmp_path, classes, names):
    from ultralytics.utils.nms import non_max_suppression

    network = tiny_yolo(classes=classes)
    network.names = dict(enumerate(names))
    torch.save({"model": network, "train_args": {"imgsz": SIDE, "single_cls": True}}, tmp_path / "m.pt")
    with torch.no_grad():
        output = network(as_batch([IMAGE], "cpu") / 255)
    (rows,) = non_max_suppression(output, 0.001, 0.7, multi_label=True, agnostic=True)
    loaded = detector(tmp_path / "m.pt")
    (found,) = loaded.predict([IMAGE])
    assert (loaded.single_class, loaded.names, len(found)) == (True, ("item",), len(rows))
    assert_among(Boxes.of(rows[:, :4], 0 * rows[:, 5], rows[:, 4]).clipped((SIDE, SIDE)), found)
    assert_can_be_attacked(tmp_path / "m.pt", "mi-fgsm")


@pytest.mark.slow
def test_a_single_class_checkpoint_is_scored_on_merged_classes(world, tmp_path):
    """Its outputs no longer match the names that it keeps."""
    network = checkpoints.load(world.v8).network
    for level in network.model[-1].cv3:
        for values in level[-1].weight, level[-1].bias:
            values.data = values.data.roll(1, 0)
    torch.save({"model": network, "train_args": {"imgsz": 192, "single_cls": True}}, tmp_path / "m.pt")
    merged = advyolo.evaluate(world.data, tmp_path / "m.pt", limit=8)
    by_hand = advyolo.evaluate(world.data, world.v8, limit=8, class_map=dict.fromkeys(NAMES, "object"))
    assert merged["m"].map == pytest.approx(by_hand[world.v8.stem].map, abs=0.03)
    assert merged["m"].map > 0.3


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError("CUDA error: no kernel image is available for execution on the device"),
        RuntimeError("cuDNN error: CUDNN_STATUS_NOT_INITIALIZED"),
        torch.OutOfMemoryError("Tried to allocate 20.00 MiB"),
    ],
)
@pytest.mark.parametrize("failing", [(nn.Module, "_apply"), (nn.Conv2d, "forward")], ids=["moving", "running"])
def test_a_fault_of_the_device_is_not_blamed_on_the_checkpoint(tmp_path, monkeypatch, error, failing):
    def fail(*_):
        raise error

    path = saved(tiny_yolo(), tmp_path / "m.pt")
    monkeypatch.setattr(*failing, fail)
    with pytest.raises(InputError, match=r"^the device cpu failed \(.*--device cpu$"):
        loading.load(path, CPU)
