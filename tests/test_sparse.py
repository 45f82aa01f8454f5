"""Boxes that are computed only near objects, against the network's own forward pass."""

import numpy as np
import pytest
import torch
from helpers import detector
from hypothesis import given, strategies as st

from advyolo.core.boxes import Boxes
from advyolo.detectors.base import as_batch
from advyolo.detectors.yolo import sparse
from advyolo.detectors.yolo.sparse import at_cells, cells_near
from advyolo.networks import checkpoints, upstream
from advyolo.networks.loss import TrainingLoss


@given(st.integers(1, 3), st.integers(1, 14), st.integers(1, 14), st.sampled_from([0, 0.01, 0.05, 0.6]), st.integers(0))
def test_a_tower_at_some_cells_equals_the_whole_tower_there(images, rows, columns, share, seed):
    torch.manual_seed(0)
    layers = [upstream.Conv(4, 5, 3), upstream.Conv(5, 6, 3)]
    for layer in layers:
        layer.conv.bias, layer.forward = torch.nn.Parameter(torch.randn(layer.conv.out_channels)), layer.forward_fuse
    tower = torch.nn.Sequential(*layers, torch.nn.Conv2d(6, 2, 1))
    x = torch.randn(images, 4, rows, columns, requires_grad=True)
    wanted = np.random.default_rng(seed).random((images, rows, columns)) < share
    found, expected = at_cells(tower, x, wanted), (tower(x) * torch.from_numpy(wanted)[:, None]).flatten(2).mT
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(output.square().sum(), x) for output in (found, expected)))


def test_any_number_of_cells_needs_one_of_a_few_kernels(monkeypatch):
    counts, linear = set(), sparse.linear
    monkeypatch.setattr(sparse, "linear", lambda rows, *rest: counts.add(len(rows)) or linear(rows, *rest))
    tower, x = torch.nn.Sequential(torch.nn.Conv2d(1, 1, 3, padding=1)), torch.zeros(1, 1, 80, 80)
    for cells in range(1, 3200, 7):
        at_cells(tower, x, (np.arange(6400) < cells).reshape(1, 80, 80))
    assert 0 < len(counts) < 20


@given(st.lists(st.floats(-40, 140).map(lambda at: round(at) + 0.25), min_size=4, max_size=4))
def test_cells_are_near_if_their_centres_are_within_one_cell(corners):
    (left, right), (top, bottom) = sorted(corners[:2]), sorted(corners[2:])
    xs, ys = np.arange(4, 96, 8), np.arange(4, 80, 8)[:, None]
    expected = (left - 8 < xs) & (xs < right + 8) & (top - 8 < ys) & (ys < bottom + 8)
    np.testing.assert_array_equal(cells_near([Boxes.of([left, top, right, bottom], [0])], 10, 12, 8)[0], expected)


@pytest.mark.parametrize("index", [1, 2, 3])
def test_the_training_loss_and_its_gradient_are_the_stock_networks(world, scenes, index):
    network, source = checkpoints.load(world.v8).network.eval(), detector(world.v8).source(torch.float32)
    x = as_batch([np.tile(scenes.images[index], (2, 2, 1))], "cpu").requires_grad_()
    objects = [Boxes.joined([scenes.objects[index], Boxes.of([[300, 300, 303, 302], [370, 0, 384, 9]], [0, 1])])]
    found, expected = source(x).training_loss(objects), TrainingLoss(network)(network(x / 255)[1], objects, x)
    assert source.is_sparse
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=0)
    ours, theirs = (torch.autograd.grad(loss, x)[0] for loss in (found, expected))
    assert (ours - theirs).norm() < 1e-3 * theirs.norm()


def test_boxes_near_objects_are_the_dense_ones_and_the_rest_are_empty(world, scenes):
    output = detector(world.v8).source(torch.float32)(as_batch([scenes.images[1][:170, :180]], "cpu"))
    (near, _), (dense, logits) = output.candidates_near(scenes.objects[1:2]), output.candidates
    kept = near.any(2)
    torch.testing.assert_close(near[kept], dense[kept], rtol=0, atol=1e-3)
    assert kept.float().mean() < 0.5
    assert set(kept[logits.amax(2) > 0].tolist()) == {True}


def test_a_prediction_runs_the_box_tower_only_where_it_needs_a_box(world, scenes):
    output = detector(world.v8).source(torch.float32)(as_batch([image[:128] for image in scenes.images[:2]], "cpu"))
    (found, _), (dense, logits) = output.decoded_above(0.001), output.decoded
    wanted = logits.sigmoid().amax(2) > 0.001
    torch.testing.assert_close(found[wanted], dense[wanted], rtol=0, atol=1e-3)
    assert 0 < wanted.float().mean() < 0.5
    assert (found != dense).any(2)[~wanted].all()
