"""Small builders that several test files share."""

import hashlib

import numpy as np
import torch
from PIL import Image

from advyolo.attacks.loop import LinkedSource
from advyolo.core.classes import ClassLink, ClassMap
from advyolo.core.runtime import fast_dtype
from advyolo.detectors.handles import open_models
from advyolo.metrics.matching import match
from advyolo.metrics.precision import Ranking, mean_precision

CPU = torch.device("cpu")
FAST = fast_dtype(CPU)  # emulated bfloat16 is many times slower than float32


def detector(path):
    return open_models([path], CPU, ClassMap())[0].load(CPU)


def member(path, dtype=torch.float32):
    loaded = detector(path)
    return LinkedSource(loaded.source(dtype), ClassLink(loaded.names, loaded.names))


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def picture(path, width=100, height=80, seed=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)).save(path)
    return path


def pixels(path):
    with Image.open(path) as image:
        return np.asarray(image.convert("RGB")).astype(int)


def fingerprint(folder, pattern="*"):
    files = (path for path in sorted(folder.rglob(pattern)) if path.is_file())
    return {str(path.relative_to(folder)): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


def yolo_folder(root, labels="0 0.5 0.5 0.2 0.25\n", names="[ship, car]"):
    picture(root / "images" / "a.png")
    put(root / "labels" / "a.txt", labels)
    put(root / "data.yaml", f"val: images\nnames: {names}\n")
    return root


def mean_ap(found, truths):
    classes = 1 + max(truth.labels.max(initial=0) for truth in truths)
    return mean_precision(Ranking([match(*pair) for pair in zip(found, truths, strict=True)], classes).precision())[0]
