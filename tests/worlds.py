"""Small scenes cut from NWPU VHR-10, and the zoo's detectors cut down to their three classes."""

import numpy as np
import torch

from advyolo.core.pixels import tiles
from advyolo.datasets.framing import Framing
from advyolo.datasets.generated import NAMES, SIDE
from advyolo.datasets.images.image_file import write_png
from advyolo.datasets.reading import DatasetReader
from advyolo.datasets.writing import write_description, write_labels
from advyolo.networks import building, checkpoints

TRAIN, VAL = 120, 40


def from_zoo(nwpu, zoo, folder):
    source, *targets = (folder / f"{name}.pt" for name in ("advyolo-cf-n", "yolov8n", "yolo11n"))
    if not (folder / "data" / "data.yaml").exists():
        for path in (source, *targets):
            checkpoints.save(with_three_classes(checkpoints.load(zoo / path.name)), path)
        for split, first, count in (("train", 0, TRAIN), ("val", 400, VAL)):
            for index, (pixels, boxes) in enumerate(crops(DatasetReader(nwpu).open(split), count), first):
                write_png(folder / "data" / "images" / split / f"{index:04}.png", pixels)
                write_labels(folder / "data" / "labels" / split / f"{index:04}.txt", boxes, (SIDE, SIDE), NAMES)
        write_description(folder / "data", NAMES, "images/train", "images/val")
    return folder / "data", source, targets


def with_three_classes(checkpoint):
    network, head = checkpoint.network, checkpoint.network.model[-1]
    kept = [building.class_names(network).index(name) for name in NAMES]
    for level in head.cv3:
        level[-1].weight, level[-1].bias = (torch.nn.Parameter(p[kept]) for p in (level[-1].weight, level[-1].bias))
        level[-1].out_channels = len(NAMES)
    head.no, head.nc = head.no - head.nc + len(NAMES), len(NAMES)
    network.names, network.yaml["nc"], network.nc = dict(enumerate(NAMES)), len(NAMES), len(NAMES)
    return checkpoints.Checkpoint(network, checkpoint.model, SIDE)


def crops(dataset, count):
    """The classes take turns. Each crop holds two to eight objects, none of them cut."""
    framing, mapping = Framing(640), np.array([NAMES.index(n) if n in NAMES else -1 for n in dataset.names])
    found = [[] for _ in NAMES]
    for sample in dataset.samples:
        boxes = framing.boxes(sample).relabelled(mapping)
        for tile in tiles(framing.size(sample), SIDE) if len(boxes) else ():
            whole = boxes.cropped(tile.window, 0.95)
            if 2 <= len(whole) == len(boxes.cropped(tile.window, 0.1)) <= 8:
                found[whole.labels[0]].append((sample, tile, whole))
    for index in range(count):
        alike = found[index % len(NAMES)]
        sample, tile, boxes = alike[index * len(alike) // count]
        yield tile.cut(framing.pixels(sample)), boxes
