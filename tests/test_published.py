"""Published weights, from a server on loopback, and the base that a checkpoint records."""

import http.server
import threading
from pathlib import PurePosixPath
from types import SimpleNamespace

import pytest
import torch
from helpers import detector
from tiny import tiny_yolo

from advyolo.core.errors import InputError
from advyolo.networks import checkpoints, published


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Answers with `content`, and says that it is `length` long."""
    checkpoints.save(checkpoints.Checkpoint(tiny_yolo(), None), tmp_path / "m.pt")
    content = (tmp_path / "m.pt").read_bytes()
    state = SimpleNamespace(content=content, length=len(content), status=200, asked=[], cache=tmp_path / "cache")

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            state.asked.append(self.path)
            self.send_response(state.status)
            if state.length:
                self.send_header("Content-Length", state.length)
            self.end_headers()
            self.wfile.write(state.content)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, kwargs={"poll_interval": 0.01}).start()
        monkeypatch.setenv("ADVYOLO_CACHE", str(state.cache))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(published, "URL", f"http://127.0.0.1:{running.server_port}")
        yield state
        running.shutdown()


def test_weights_are_downloaded_once(server):
    path = published.fetch("yolo11s-obb")
    assert published.fetch("YOLO11s-obb.pt") == path
    assert (path.name, path.read_bytes(), server.asked) == ("yolo11s-obb.pt", server.content, ["/yolo11s-obb.pt"])


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ({"status": 404}, "404"),
        ({"content": b"PK"}, "broke off"),
        ({"content": b"<html>Sign in</html>", "length": None}, r"yolov8n\.pt: not a detector checkpoint"),
        ({"length": 2 << 20}, "over the limit"),
        ({"content": bytes((1 << 20) + 9), "length": None}, "over the limit"),
    ],
)
def test_a_bad_download_leaves_nothing(server, monkeypatch, answer, cause):
    monkeypatch.setattr(published, "MAX_BYTES", 1 << 20)
    vars(server).update(answer)
    with pytest.raises(InputError, match=cause):
        published.fetch("yolov8n.pt")
    assert not [*server.cache.rglob("*")]


@pytest.mark.parametrize("name", ["best.pt", "weights/yolov8n.pt", "../yolov8n", "yolov8n-cls.pt", "sam_b.pt", ""])
def test_other_names_ask_for_nothing(server, name):
    assert not published.is_published(name)
    with pytest.raises(InputError, match="unknown published weights"):
        published.fetch(name)
    assert not server.asked


@pytest.mark.parametrize(
    ("model", "pretrained", "version", "base"),
    [
        ("yolov8n.pt", True, "8.3.0", "yolov8n.pt"),
        ("C:\\Users\\me\\yolo11s-obb.pt", True, "8.3.0", "yolo11s-obb.pt"),
        ("yolov8n.yaml", "/data/yolov8n-obb.pt", "8.4.190", "yolov8n-obb.pt"),
        ("yolov8n.pt", False, "8.0.20", "yolov8n.pt"),
        ("yolov8n.pt", False, "8.4.190", None),
        ("yolov8n.yaml", True, "8.4.190", None),
        ("runs/detect/train/weights/last.pt", True, "8.4.190", None),
        ("runs/detect/train/weights/epoch20.pt", "yolov8n.pt", "8.4.190", "yolov8n.pt"),
        ("yolov8n.yaml", "best.pt", "8.4.190", None),
    ],
)
def test_the_base_is_what_the_trainer_began_from(tmp_path, model, pretrained, version, base):
    arguments = {"model": model, "pretrained": pretrained}
    torch.save({"model": tiny_yolo(), "train_args": arguments, "version": version}, tmp_path / "best.pt")
    assert detector(tmp_path / "best.pt").base == base
    assert checkpoints.base_in(arguments | {"model": PurePosixPath(model)}, version) == base


def test_our_own_checkpoints_name_their_base(tmp_path):
    checkpoints.save(checkpoints.Checkpoint(tiny_yolo(), None, training={"base": "a/yolov8n.pt"}), tmp_path / "m.pt")
    assert detector(tmp_path / "m.pt").base == "yolov8n.pt"


def test_the_bases_of_really_trained_detectors(zoo):
    from ultralytics import YOLO

    given = zoo / "yolov8n-tuned.pt", YOLO(zoo / "yolov8n-tuned.pt"), zoo / "yolov8n-obb.pt"
    assert [detector(model).base for model in given] == ["yolov8n-obb.pt", "yolov8n-obb.pt", None]
