"""The training loss against Ultralytics' own."""

import functools

import numpy as np
import pytest
import torch
from hypothesis import given, settings, strategies as st
from tiny import texture, tiny_yolo
from torch.utils._pytree import tree_leaves, tree_map

from advyolo.core.boxes import Boxes, hull
from advyolo.core.overlap import ciou_of
from advyolo.detectors.base import as_batch
from advyolo.networks import building, upstream
from advyolo.networks.loss import TrainingLoss

WIDTH, HEIGHT = 128, 96
HEADS = ["Detect", "OBB", "Detect26", "OBB26", "Segment", "Pose26", "anchored"]


@functools.cache
def passed(head):
    torch.manual_seed(0)
    network = building.build("yolov5n-anchor", "abc") if head == "anchored" else tiny_yolo(head)
    images = as_batch([texture(WIDTH, HEIGHT, seed) for seed in range(3)], "cpu") / 255
    with torch.no_grad():
        return network, images, tree_map(torch.Tensor.requires_grad_, network.train()(images))


def scattered(seed, counts, oriented):
    """From a pixel wide to most of the image, overlapping, and partly outside it."""
    rng, objects = np.random.default_rng(seed), []
    for count in counts:
        centres, sides = rng.random((count, 2)) * [WIDTH, HEIGHT], 90 ** rng.random((count, 2))
        corners = upstream.xywhr2xyxyxyxy(np.hstack([centres, sides, rng.uniform(0, 3, (count, 1)) * oriented]))
        objects.append(Boxes.of(hull(corners), rng.integers(3, size=count), corners=corners if oriented else None))
    return objects


def ultralytics_loss(network, raw, objects):
    from ultralytics.utils import loss

    every, oriented = Boxes.joined(objects), "angle" in raw.get("one2one", raw)
    boxes = np.hstack([every.xyxy[:, :2] + every.sides / 2, every.sides])
    boxes = upstream.xyxyxyxy2xywhr(every.polygons.reshape(-1, 8)).reshape(-1, 5) if oriented else boxes
    boxes[:, :4] /= [WIDTH, HEIGHT] * 2
    batch = {"batch_idx": np.repeat(range(len(objects)), [*map(len, objects)]), "cls": every.labels, "bboxes": boxes}
    network.args, kind = upstream.DEFAULT_CFG, loss.v8OBBLoss if oriented else loss.v8DetectionLoss
    criterion = loss.E2ELoss(network, kind) if "one2one" in raw else kind(network)
    # An object with too few cells of any merit claims whichever of the rest `topk` happens to give. Ours claims none.
    for assigner in (getattr(criterion, branch, criterion).assigner for branch in ("one2many", "one2one")):
        claim = type(assigner).select_topk_candidates.__get__(assigner)
        assigner.select_topk_candidates = lambda merit, topk_mask, claim=claim: claim(merit, topk_mask) * (merit > 0)
    return criterion(raw, {key: torch.tensor(value).float() for key, value in batch.items()})[0].sum()


def assert_same(found, expected, raw):
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=0)
    ours, theirs = (
        torch.cat([part.flatten() for part in torch.autograd.grad(loss, tree_leaves(raw), materialize_grads=True)])
        for loss in (found, expected)
    )
    assert (ours - theirs).norm() < 2e-3 * theirs.norm()


@pytest.mark.parametrize("head", HEADS[:-1])
@settings(max_examples=15)
@given(seed=st.integers(0), counts=st.lists(st.integers(0, 12), min_size=3, max_size=3))
def test_it_equals_ultralytics(head, seed, counts):
    (network, images, raw), objects = passed(head), scattered(seed, counts, "OBB" in head)
    assert_same(TrainingLoss(network)(raw, objects, images), ultralytics_loss(network, raw, objects), raw)


def degenerate(seed, counts, oriented):
    """Points, lines, slivers and specks among ordinary boxes, some of them twice."""
    rng, objects = np.random.default_rng(seed), []
    for count in counts:
        centres = rng.random((count, 2)) * [WIDTH, HEIGHT]
        sides = rng.choice([0, 1e-6, 0.3, 2.5, 20, 90], (count, 2))
        corners = upstream.xywhr2xyxyxyxy(np.hstack([centres, sides, rng.uniform(0, 3, (count, 1)) * oriented]))
        boxes = Boxes.of(hull(corners), rng.integers(3, size=count), corners=corners if oriented else None)
        objects.append(Boxes.joined([boxes, boxes[:1]]))
    return objects


def with_flat_boxes(raw, seed):
    """Let a third of the cells predict a box of no height, as a network does once it has learnt from slivers."""
    if "one2one" in raw:
        return {name: with_flat_boxes(branch, seed) for name, branch in raw.items()}
    bins = raw["boxes"].detach().clone().unflatten(1, (4, -1))
    flat = np.random.default_rng(seed).random(bins.shape[3]) < 1 / 3
    bins[:, 1::2, :, flat] = -200
    bins[:, 1::2, 0, flat] = 0
    return {**raw, "boxes": bins.flatten(1, 2).requires_grad_()}


@pytest.mark.parametrize("head", HEADS[:4])
@settings(max_examples=15)
@given(seed=st.integers(0), counts=st.lists(st.integers(0, 8), min_size=3, max_size=3))
def test_it_is_finite_and_equals_ultralytics_on_degenerate_boxes(head, seed, counts):
    network, images, raw = passed(head)
    raw, objects = with_flat_boxes(raw, seed), degenerate(seed, counts, "OBB" in head)
    loss = TrainingLoss(network)(raw, objects, images)
    gradients = torch.autograd.grad(loss, tree_leaves(raw), retain_graph=True, materialize_grads=True)
    assert all(each.isfinite().all() for each in (loss, *gradients))
    assert_same(loss, ultralytics_loss(network, raw, objects), raw)


@given(seed=st.integers(0))
def test_the_anchor_based_loss_and_ciou_are_finite_on_degenerate_boxes(seed):
    network, images, raw = passed("anchored")
    objects = degenerate(seed, [4, 0, 8], False)
    corners = torch.from_numpy(objects[2].xyxy.T.copy()).requires_grad_()
    loss = TrainingLoss(network)(raw, objects, images) + ciou_of(corners[..., None], corners.detach()[:, None])[0].sum()
    assert all(each.isfinite().all() for each in (loss, *torch.autograd.grad(loss, [*raw, corners])))


def test_class_weights_count_as_in_ultralytics(monkeypatch):
    (network, images, raw), objects = passed("Detect"), scattered(0, [3, 0, 9], False)
    monkeypatch.setattr(network, "class_weights", torch.tensor([0.5, 1, 3]), raising=False)
    assert_same(TrainingLoss(network)(raw, objects, images), ultralytics_loss(network, raw, objects), raw)


@pytest.mark.parametrize("head", HEADS)
def test_apart_each_image_counts_as_it_would_alone(head):
    (network, images, raw), objects = passed(head), scattered(0, [3, 0, 9], "OBB" in head)
    loss = TrainingLoss(network)
    alone = [loss(tree_map(lambda x, i=i: x[i : i + 1], raw), objects[i : i + 1], images[:1]) for i in range(3)]
    assert_same(loss(raw, objects, images, apart=True), sum(alone), raw)


@pytest.mark.parametrize("head", HEADS)
def test_it_reads_nothing_back(head):
    """Tensors on the meta device have no values, so anything that would make the host wait for a GPU raises."""
    network, *tensors = passed(head)
    images, raw = tree_map(lambda x: x.detach().to("meta").requires_grad_(), tensors)
    loss = TrainingLoss(network)(raw, scattered(0, [3, 0, 9], "OBB" in head), images)
    loss.backward()
    assert loss.is_meta
