"""Checkpoints as trainers really save them, and those that must be refused."""

import argparse
import collections
import datetime
import os
import subprocess
import sys
from types import ModuleType

import numpy as np
import pytest
import torch
import torchvision
from helpers import CPU, detector, put
from tiny import NAMES, assert_among, calibrate, saved, texture, tiny_yolo

from advyolo.core.boxes import Boxes
from advyolo.core.classes import ClassMap
from advyolo.core.errors import InputError
from advyolo.detectors.base import as_batch
from advyolo.detectors.handles import open_models
from advyolo.networks import checkpoints, upstream

RAN = []


class Spy:
    """A trainer's own class, none of whose code may run."""

    def __new__(cls):
        RAN.append("new")
        return super().__new__(cls)

    def __setstate__(self, state):
        RAN.append("setstate")


class Settings(dict):
    """As Lightning keeps hyperparameters."""


class Block(torch.nn.Identity):
    pass


class Call:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


def test_a_checkpoint_pickled_by_dill(real):
    assert len(detector(real.parent / "cases" / "checkpoints" / "8.1.47-dill.pt").names) == 3


@pytest.mark.parametrize("head", ["Detect", "RTDETRDecoder"])
def test_what_else_a_trainer_saved_is_left_unmade(tmp_path, head):
    network, spy = tiny_yolo(head), Spy()
    expected, spy.state = detector(saved(network, tmp_path / "plain.pt")).predict([texture()])[0], 1
    network.nc = 3
    network.criterion = network.init_criterion() if head != "Detect" else spy
    more = [
        spy,
        np.arange(3),
        np.array(["a", None]),
        np.float32(1),
        datetime.date.today(),
        collections.defaultdict(list, a=[1]),
        tmp_path,
    ]
    torch.save({"ema": network, "train_args": {"imgsz": 96}, "more": more}, tmp_path / "m.pt")
    RAN.clear()
    allowed = set(torch.serialization.get_safe_globals())
    assert_among(expected, detector(tmp_path / "m.pt").predict([texture()])[0])
    assert not RAN
    assert set(torch.serialization.get_safe_globals()) == allowed


@pytest.mark.parametrize("function", [os.mkdir, os.makedirs, open, subprocess.call, eval, torch.save, np.save])
def test_no_call_is_made_even_beside_a_good_network(tmp_path, function):
    ran = str(tmp_path / "ran.npy")
    arguments = {subprocess.call: (["touch", ran],), eval: (f"open({ran!r}, 'w')",), torch.save: (1, ran)}
    call = Call(function, arguments.get(function, (ran, "w") if function in (open, np.save) else (ran,)))
    torch.save({"model": tiny_yolo(), "more": call}, tmp_path / "m.pt")
    if function in (torch.save, np.save):  # whose libraries pickle harmless values as calls
        assert detector(tmp_path / "m.pt").names == NAMES
    else:
        with pytest.raises(InputError, match=rf"read safely \(.*{function.__name__}"):
            detector(tmp_path / "m.pt")
    assert not os.path.exists(ran)  # noqa: PTH110


def test_no_layers_constructor_runs(tmp_path):
    """That of a whole model evaluates the text of its activation."""
    description = tiny_yolo().yaml | {"activation": f"open({str(tmp_path / 'ran')!r}, 'w')"}
    torch.save({"model": Call(upstream.DetectionModel, (description,))}, tmp_path / "m.pt")
    with pytest.raises(InputError, match=r"asks to call ultralytics\.nn\.tasks\.DetectionModel"):
        detector(tmp_path / "m.pt")
    assert not (tmp_path / "ran").exists()


def test_what_the_caller_allows_is_not_allowed_to_a_file(tmp_path):
    torch.save({"model": tiny_yolo(), "more": Call(Block, ())}, tmp_path / "m.pt")
    with torch.serialization.safe_globals([Block]), pytest.raises(InputError, match="asks to call"):
        detector(tmp_path / "m.pt")


def test_a_checkpoint_of_the_original_yolov5_is_named_so(tmp_path, monkeypatch):
    module = ModuleType("models.yolo")
    module.Model = type("Model", (torch.nn.Module,), {"__module__": "models.yolo"})
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "models", module)
        patch.setitem(sys.modules, "models.yolo", module)
        torch.save({"model": module.Model()}, tmp_path / "m.pt")
    with pytest.raises(InputError, match=r"original YOLOv5 repository.*export\.py"):
        detector(tmp_path / "m.pt")


def test_a_layer_of_ones_own_is_named(tmp_path):
    network = tiny_yolo()
    network.model[0].act = Block()
    with pytest.raises(InputError, match=r"layer of the class test_model_files\.Block.*FILE\.py:NAME.*ONNX"):
        detector(saved(network, tmp_path / "m.pt"))


def test_a_layer_that_this_release_cannot_run_is_refused(tmp_path):
    network = tiny_yolo()
    del network.model[3].cv2
    with pytest.raises(InputError, match=r"cannot run it .*cv2"):
        detector(saved(network, tmp_path / "m.pt"))


def test_arguments_saved_as_an_object_are_read(tmp_path):
    torch.save({"model": tiny_yolo(), "train_args": argparse.Namespace(imgsz=320, model="a.pt")}, tmp_path / "m.pt")
    assert (detector(tmp_path / "m.pt").imgsz, detector(tmp_path / "m.pt").base) == (320, "a.pt")


@pytest.mark.parametrize("names", [["a"], None, np.array(NAMES)])
def test_a_checkpoint_without_a_name_for_each_class_is_refused(tmp_path, names):
    network = tiny_yolo()
    network.names = names
    with pytest.raises(InputError, match="class names"):
        detector(saved(network, tmp_path / "m.pt"))


def test_a_grey_checkpoint_sees_what_opencv_reads(tmp_path):
    import cv2

    network, image = tiny_yolo(channels=1), texture()
    expected = network(torch.from_numpy(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY))[None, None] / 255)[0][0, 4:].T
    found = detector(saved(network, tmp_path / "m.pt")).source(torch.float32)(as_batch([image], "cpu")).candidates
    torch.testing.assert_close(found.logits[0].sigmoid(), expected, atol=0.03, rtol=0)


def test_a_segmentation_checkpoint_keeps_its_task(tmp_path):
    from ultralytics import YOLO

    checkpoints.save(checkpoints.Checkpoint(tiny_yolo("Segment"), None), tmp_path / "m.pt")
    assert YOLO(tmp_path / "m.pt").task == "segment"


def predictions_of(model, image):
    (found,) = model(list(as_batch([image], "cpu") / 255))
    return Boxes.of(*(found[key].detach() for key in ("boxes", "labels", "scores")))


@pytest.fixture(scope="module")
def ssdlite():
    """With the backbone that it has by default, which the builder would download."""
    torch.manual_seed(0)
    backbone = torchvision.models.mobilenet_v3_large().state_dict()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torchvision.models._api, "load_state_dict_from_url", lambda *_, **__: backbone)
        model = torchvision.models.detection.ssdlite320_mobilenet_v3_large(num_classes=4)
    return calibrate(model, lambda x: model(list(x)))


def prefixed(prefix, state):
    return {prefix + key: value for key, value in state.items()}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("wrap", "options"),
    [
        (lambda state: state, {"_use_new_zipfile_serialization": False}),
        (lambda state: {"model": state, "args": argparse.Namespace(lr=0.1)}, {}),
        (lambda state: {"state_dict": prefixed("model.", state) | {"w": 1}, "hyper_parameters": Settings(a=1)}, {}),
        (lambda state: {"net": prefixed("module._orig_mod.", state), "best": np.float64(1)}, {}),
    ],
    ids=["legacy", "namespace", "lightning", "wrapped"],
)
def test_torchvision_weights_as_trainers_save_them(tmp_path, ssdlite, wrap, options):
    torch.save(wrap(ssdlite.state_dict()), tmp_path / "m.ckpt", **options)
    put(tmp_path / "m.names", "\n".join(NAMES))
    assert_among(predictions_of(ssdlite, texture()), detector(tmp_path / "m.ckpt").predict([texture()])[0])


def test_two_sets_of_weights_or_a_whole_model_are_refused(tmp_path, ssdlite):
    torch.save(prefixed("ema.", ssdlite.state_dict()) | prefixed("net.", ssdlite.state_dict()), tmp_path / "two.pt")
    with pytest.raises(InputError, match=r"several detectors, under ema\. and net\."):
        detector(tmp_path / "two.pt")
    torch.save(ssdlite, tmp_path / "whole.pt")
    with pytest.raises(InputError, match="pickled whole; save its state_dict"):
        detector(tmp_path / "whole.pt")


@pytest.mark.slow
def test_torchvisions_input_size_comes_from_its_arguments_or_a_file_beside_it(tmp_path):
    name, path = "fasterrcnn_mobilenet_v3_large_320_fpn", tmp_path / "m.pth"
    state = torchvision.models.get_model(name, weights_backbone=None, num_classes=4).state_dict()
    state["roi_heads.mask_head.0.0.weight"] = torch.ones(1)
    torch.save({"model": state, "args": argparse.Namespace(model=name), "classes": NAMES}, path)
    (before,) = open_models([path], CPU, ClassMap())
    assert (before.load(CPU).short_side, before.load(CPU).imgsz) == (320, 640)
    put(tmp_path / "m.layout", "min_size: 512\nmax_size: 700")
    assert (detector(path).short_side, detector(path).imgsz) == (512, 700)
