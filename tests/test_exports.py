"""OpenVINO and TorchScript exports against Ultralytics' own predictions, and the files that are only named."""

import sys
from types import ModuleType

import numpy as np
import pytest
import torch
from helpers import detector, put
from tiny import NAMES, SIDE, assert_among, saved, texture, tiny_yolo

from advyolo.core.boxes import Boxes, hull
from advyolo.core.errors import InputError

IMAGE = texture(120, 70)
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::torch.jit.TracerWarning")


@pytest.fixture(autouse=True)
def without_telemetry(monkeypatch):
    monkeypatch.setenv("OPENVINO_TELEMETRY_OPTOUT", "1")


def export(folder, head, **options):
    from ultralytics import YOLO

    network = tiny_yolo(head, channels=options.pop("channels", 3))
    return folder / YOLO(saved(network, folder / "m.pt")).export(**options)


def ultralytics_predictions(model):
    (result,) = model.predict(IMAGE[..., ::-1].copy(), conf=0.001, imgsz=SIDE, verbose=False)
    if result.obb is None:
        return Boxes.of(result.boxes.xyxy, result.boxes.cls, result.boxes.conf)
    corners = result.obb.xyxyxyxy.numpy()
    return Boxes.of(hull(corners), result.obb.cls, result.obb.conf, corners=corners)


@pytest.mark.slow
@pytest.mark.parametrize(("head", "options"), [("Detect", {}), ("OBB", {"dynamic": True})])
def test_an_openvino_export_is_scored_as_ultralytics_would(tmp_path, head, options):
    from ultralytics import YOLO

    folder = export(tmp_path, head, format="openvino", **options)
    expected = ultralytics_predictions(YOLO(folder))
    for given in folder, folder / "m.xml", YOLO(folder):
        loaded = detector(given)
        assert (loaded.names, loaded.imgsz, loaded.oriented) == (NAMES, SIDE, head == "OBB")
        assert_among(expected, loaded.predict([IMAGE])[0], 5)
    (folder / "metadata.yaml").unlink()
    with pytest.raises(InputError, match=r"OpenVINO model without .*FILE\.py:NAME"):
        detector(folder)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("head", "options"),
    [
        ("Detect", {"imgsz": (64, 96), "batch": 2}),
        ("Detect26", {"nms": False}),
        ("Segment", {"nms": True, "conf": 0.001}),
    ],
)
def test_torchscript_is_named_and_runs_only_through_the_users_code(tmp_path, monkeypatch, head, options):
    from ultralytics import YOLO

    path = export(tmp_path, head, format="torchscript", **options)
    with monkeypatch.context() as patch:
        patch.delattr(torch.jit, "load")
        for given in path, put(tmp_path / "renamed.pt", path.read_bytes()):
            with pytest.raises(InputError, match=r"is TorchScript.*FILE\.py:NAME.*NAME = ultralytics\.YOLO"):
                detector(given)
    file = put(tmp_path / "mine.py", f"import ultralytics\nNAME = ultralytics.YOLO({str(path)!r})")
    expected = ultralytics_predictions(YOLO(path, task="segment" if head == "Segment" else "detect"))
    assert_among(expected, detector(f"{file}:NAME").predict([IMAGE])[0], 5)


@pytest.fixture
def history(monkeypatch):
    """An object such as MMEngine leaves in each checkpoint."""
    module = ModuleType("mmengine")
    module.HistoryBuffer = type("HistoryBuffer", (), {"__module__": "mmengine"})
    monkeypatch.setitem(sys.modules, "mmengine", module)
    return module.HistoryBuffer()


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize(
    ("meta", "framework"),
    [
        ({"mmdet_version": "2.28.2", "CLASSES": NAMES, "seed": np.int64(1)}, "MMDetection"),
        ({"mmrotate_version": "0.3.4"}, "MMRotate"),
        ({"cfg": "default_scope = 'mmrotate'", "dataset_meta": {"classes": NAMES}}, "MMRotate"),
        ({}, "MMDetection"),
    ],
)
def test_openmmlabs_checkpoints_are_named(tmp_path, history, zipped, meta, framework):
    weights = {"backbone.conv1.weight": torch.ones(1), "roi_head.bbox_head.fc_cls.weight": torch.ones(1)}
    content = {"meta": meta, "state_dict": weights}
    if "cfg" in meta:
        content["message_hub"] = history
    torch.save(content, tmp_path / "epoch_12.pth", _use_new_zipfile_serialization=zipped)
    with pytest.raises(InputError, match=rf"checkpoint of {framework}.*FILE\.py:NAME.*advyolo evaluate"):
        detector(tmp_path / "epoch_12.pth")


@pytest.mark.parametrize(("name", "runtime"), [("m.engine", "TensorRT"), ("m_ncnn_model/model.param", "NCNN")])
def test_other_exports_are_named(tmp_path, name, runtime):
    put(tmp_path / name, b"\x01\x02")
    with pytest.raises(InputError, match=rf"export for {runtime}.*FILE\.py:NAME"):
        detector(tmp_path / name.partition("/")[0])
