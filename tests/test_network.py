"""AdvYOLO, checkpoints, and the facts about Ultralytics that we rely on."""

import json
import os
import pickle
import zipfile

import pytest
import safetensors
import torch
from helpers import put

import advyolo
from advyolo.core.boxes import Boxes
from advyolo.core.errors import InputError
from advyolo.networks import building, checkpoints, pickles, upstream
from advyolo.networks.block import FusedBlock
from advyolo.networks.loss import TrainingLoss
from advyolo.networks.warm_start import warm_start


@pytest.mark.parametrize(
    ("name", "millions", "gflops"), [("v5su", 9.13, 23.8), ("yolov8s", 11.14, 28.5), ("11s", 9.43, 21.4)]
)
def test_stock_sizes_are_the_known_ones(name, millions, gflops):
    size = advyolo.info(name)
    assert size["parameters"] / 1e6 == pytest.approx(millions, abs=0.01)
    assert size["gflops"] == pytest.approx(gflops, rel=0.02)


@pytest.mark.slow
def test_advyolo_sizes_are_in_the_papers_order_and_bounds():
    wf, cf, hf = (advyolo.info(f"advyolo-{fusion}-s") for fusion in ("wf", "cf", "hf"))
    assert wf["parameters"] < cf["parameters"] < hf["parameters"]
    assert cf["parameters"] < 32e6
    assert cf["gflops"] < 430


@pytest.mark.slow
@pytest.mark.parametrize("name", ["advyolo-wf-n", "advyolo-cf-n", "advyolo-hf-n", "advyolo-cf-m", "yolov5n-anchor"])
def test_our_checkpoints_are_tensors_and_a_description(tmp_path, name):
    network, x = building.build(name, ["a", "b"]).eval(), torch.rand(1, 3, 64, 64)
    checkpoints.save(checkpoints.Checkpoint(network, name, 320), tmp_path / "m.pt")
    with safetensors.safe_open(tmp_path / "m.pt", "pt") as file:
        assert json.loads(file.metadata()["advyolo"])["format"] == 1
    loaded = checkpoints.load(tmp_path / "m.pt")
    assert (loaded.imgsz, building.class_names(loaded.network)) == (320, ("a", "b"))
    torch.testing.assert_close(loaded.network(x)[0], network(x)[0])


@pytest.mark.parametrize("fusion", ["wf", "cf", "hf"])
def test_every_branch_of_every_block_learns(fusion):
    network, x = building.build(f"advyolo-{fusion}-n", ["a"]), torch.rand(2, 3, 128, 128)
    TrainingLoss(network)(network(x), [Boxes.of([20, 20, 90, 90], [0])] * 2, x).backward()
    blocks = [layer for layer in network.model if isinstance(layer, FusedBlock)]
    assert [[type(b).__name__ for b in block.branches] for block in blocks] == [["C3", "C2f", "C3k2"]] * 8
    assert all(weight.grad.abs().sum() > 0 for block in blocks for weight in block.parameters())


def test_a_warm_start_fills_each_branch_from_its_own_family(tmp_path):
    network = building.build("advyolo-cf-n", ["a"])
    donors = [building.build(name, ["a"]) for name in ("yolov5nu", "yolov8n", "yolo11n")]
    for donor in donors:
        warm_start(network, donor, tmp_path)
    for branch, donor in zip(network.model[8].branches, donors, strict=True):
        torch.testing.assert_close(branch.state_dict(), donor.model[8].state_dict())
    torch.testing.assert_close(network.model[-1].state_dict(), donors[1].model[-1].state_dict())
    with pytest.raises(InputError, match="another architecture"):
        warm_start(donors[0], donors[2], tmp_path)


def test_a_newer_format_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "FORMAT", 2)
        checkpoints.save(checkpoints.Checkpoint(building.build("yolov8n", ["a"]), "yolov8n"), tmp_path / "m.pt")
    with pytest.raises(InputError, match="newer advyolo"):
        checkpoints.load(tmp_path / "m.pt")


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("save", [torch.save, lambda content, path: path.write_bytes(pickle.dumps(content))])
def test_a_file_cannot_run_code(tmp_path, save):
    save({"model": Trap(tmp_path / "ran")}, tmp_path / "m.pt")
    with pytest.raises(InputError, match=r"m\.pt: not a detector"):
        advyolo.info(tmp_path / "m.pt")
    assert not (tmp_path / "ran").exists()


def test_files_that_are_no_models(tmp_path):
    torch.save({"weights": torch.ones(3)}, tmp_path / "tensors.pt")
    torch.save(torch.ones(3), tmp_path / "tensor.pt")
    with zipfile.ZipFile(tmp_path / "archive.pt", "w") as archive:
        archive.writestr("a", "b")
    put(tmp_path / "empty.pt", "")
    put(tmp_path / "text.onnx", "hello")
    for path in [*tmp_path.iterdir(), tmp_path / "yolov8n.pt", tmp_path]:
        with pytest.raises(InputError, match=path.name):
            advyolo.info(path)


def test_a_stock_checkpoint_holds_no_local_paths(world):
    assert str(world.v8.parents[2]).encode() not in world.v8.read_bytes()
    assert isinstance(pickles.read(world.v8)["model"], upstream.DetectionModel)
