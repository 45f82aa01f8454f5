"""Samples of a dataset: their order and weights, their intervals, and that growing one changes no result."""

import time
from dataclasses import dataclass, replace
from itertools import pairwise

import analytic
import numpy as np
import pytest
from helpers import fingerprint, put
from hypothesis import given, strategies as st
from sampling_simulation import Simulation

import advyolo
from advyolo.core.boxes import Boxes
from advyolo.datasets.images.image_file import ImageFile
from advyolo.datasets.sampling import SampleOrder
from advyolo.engine.cells import Cell
from advyolo.engine.compute.task import Task
from advyolo.engine.compute.workers import OutOfTime
from advyolo.engine.experiment import Experiment
from advyolo.engine.setup import Setup
from advyolo.engine.variants import CLEAN
from advyolo.metrics import rates
from advyolo.metrics.rates import Estimate


def skewed_labels(images, seed=0):
    """A third of the images are empty, and the four classes are ever rarer."""
    rng = np.random.default_rng(seed)
    classes = rng.choice(4, images, p=[0.85, 0.1, 0.04, 0.01])
    return [np.append(label, np.zeros(rng.integers(4), int))[: 5 * (rng.random() > 1 / 3)] for label in classes]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return analytic.dataset(tmp_path_factory.mktemp("data"), 24)


def opened(data, folder=None, target=None, **options):
    setup = Setup.open(data, {}, [target or analytic.squares()], sampled=True)
    return Experiment.open(setup, folder, {}, **options)


def white_box(experiment, eps, name="i-fgsm", **changes):
    return Cell(replace(advyolo.preset(name, eps, 2), **changes), tuple(experiment.setup.targets))


@given(st.integers(1, 300))
def test_samples_are_nested_and_the_last_is_everything_unweighted(images):
    order = SampleOrder(skewed_labels(images))
    subsets = [order.first(size) for size in order.sizes]
    assert [len(subset.indices) for subset in subsets] == order.sizes
    assert all(set(small.indices) < set(large.indices) for small, large in pairwise(subsets))
    assert (subsets[-1].indices.tolist(), set(subsets[-1].weights)) == ([*range(images)], {1})
    assert np.bincount(order.steps()).cumsum().tolist() == order.sizes


def test_sizes_double_and_leave_out_one_that_is_nearly_all():
    sizes = [SampleOrder([np.zeros(1, int)] * images).sizes for images in (3, 42, 43)]
    assert sizes == [[3], [4, 8, 16, 42], [4, 8, 16, 32, 43]]


def test_rare_classes_come_early_and_weighted_totals_are_unbiased():
    labels = skewed_labels(400)
    counts = np.array([[*np.bincount(image, minlength=4), 1] for image in labels])
    totals, holds_rarest = {4: [], 32: []}, []
    for seed in range(300):
        order = SampleOrder(labels, seed)
        for size, estimates in totals.items():
            indices, weights = order.first(size)
            estimates.append(weights @ counts[indices])
        holds_rarest.append(counts[order.first(32).indices, 3].any())
    for estimates in totals.values():
        standard_error = np.std(estimates, 0) / np.sqrt(len(estimates))
        assert (np.abs(np.mean(estimates, 0) - counts.sum(0)) <= 3.5 * standard_error + 1e-9).all()
    by_plain_chance = 1 - (1 - 32 / 400) ** counts[:, 3].sum()
    assert np.mean(holds_rarest) > 0.95 > 2 * by_plain_chance


def test_the_interval_of_recall_holds_where_a_few_crowded_images_fare_worst():
    objects = np.array([1] * 300 + [2] * 88 + [25] * 12)  # as in harbours among open sea
    found = np.where(objects > 2, 5, objects)
    labels = [np.zeros(count, int) for count in objects]
    covered = []
    for seed in range(60):
        indices, weights = SampleOrder(labels, seed).first(32)
        resamples = rates.resamples(32, seed, 100, weights).astype(float)
        draws = resamples @ found[indices] / (resamples @ objects[indices])
        low, high = Estimate(draws, rates.effective_count(resamples[0]), sampled=True).interval(0)
        covered.append(low <= found.sum() / objects.sum() <= high)
    assert np.mean(covered) >= 0.95


@pytest.mark.slow
def test_intervals_hold_under_the_stopping_rule_and_recall_is_unbiased():
    rng = np.random.default_rng(0)
    labels = []
    for classes in skewed_labels(400):
        corners = rng.uniform(0, 2000, (len(classes), 2))
        labels.append(Boxes.of(np.hstack([corners, corners + 40]), classes.clip(0, 1)))
    notes = Simulation(labels, ("clean", "strong"), resamples=100).run(100, sizes=(16, 32, 64))
    covered = {name: each["covered"].mean() for name, each in notes.items()}
    assert min(covered.values()) >= 0.92, covered  # 95%, less the error of so few runs
    assert np.mean(list(covered.values())) >= 0.96
    for name in (("recall", "strong"), ("objects lost", "strong"), ("false alarms", "strong")):
        errors = notes[name][32]
        assert abs(errors.mean()) < 3 * errors.std() / np.sqrt(len(errors))


def test_a_figure_that_never_varied_has_the_exact_binomial_bound():
    ones, zeros = Estimate(np.ones(401), 16), Estimate(np.zeros(401), 16)
    bound = 0.2059  # Clopper and Pearson's, for 0 of 16
    assert ones.interval(0) == pytest.approx([1 - bound, 1], abs=1e-4)
    assert zeros.interval(0) == ones.lost_from(ones).interval() == pytest.approx([0, bound], abs=1e-4)
    assert ones.minus(ones)["interval"] == pytest.approx([-bound, bound], abs=1e-4)
    assert zeros.minus(zeros)["interval"][1] > 0


def test_weighted_resamples_keep_the_ratio_of_the_weights():
    plain, weighted = rates.resamples(3), rates.resamples(3, weights=np.array([1.5, 3, 30]))
    np.testing.assert_array_equal(weighted, plain * weighted[0])
    assert (weighted[0] / weighted[0, 0]).tolist() == [1, 2, 20]


def test_a_grown_measurement_equals_one_made_at_once_and_attacks_each_image_once(data, tmp_path, monkeypatch):
    batches, attack = [], Task._attacked
    monkeypatch.setattr(Task, "_attacked", lambda *a: (batches.append([s.id for s in a[2]]), attack(*a))[1])
    results = []
    for name, sizes in (("grown", [4, 8, 16, 24]), ("at-once", [24])):
        with opened(data, tmp_path / name) as experiment:
            cell, targets = white_box(experiment, 5, "pgd-10"), experiment.setup.targets
            records = [experiment.on(size).run([cell], targets)[0].record().scores["squares"] for size in sizes]
            assert experiment.on(5).missing(cell, *targets) == 0
        results.append((records, sorted(batches), sorted(fingerprint(tmp_path / name, "*.z").values())))
        batches.clear()
    (grown, *grown_work), ((whole,), *whole_work) = results
    assert (grown[-1], grown_work) == (whole, whole_work)
    assert sum(map(len, grown_work[0])) == 24
    for small in grown[:-1]:
        assert (small.sampled, whole.sampled, small.pairs_with(whole)) == (True, False, True)
        assert whole.estimate_on(small.images).interval(0) == pytest.approx(small.map_interval, abs=1e-6)
        np.testing.assert_array_equal(whole.recall_estimate_on(small.images).draws, small.recall_estimate.draws)


def test_only_the_images_of_the_sample_are_decoded(data, monkeypatch):
    decoded, read = set(), ImageFile.read
    monkeypatch.setattr(ImageFile, "verify", lambda image: decoded.add(image.path.stem))
    monkeypatch.setattr(ImageFile, "read", lambda image: decoded.add(image.path.stem) or read(image))
    with opened(analytic.dataset(data.with_name("fresh"), 12)) as experiment:
        experiment.on(4).clean(experiment.setup.targets)
        assert decoded == {sample.id for sample in experiment.on(4).dataset.samples}
        assert experiment.missing(CLEAN, *experiment.setup.targets) == 8


def test_the_worst_case_takes_each_image_from_the_attack_that_hurts_it(data):
    @dataclass
    class HideIn:  # a plain dataclass has no hash
        parity: int

        def __call__(self, probe):
            logits = probe.output.candidates.logits
            chosen = [int(each.xyxy.sum() / 32) % 2 == self.parity for each in probe.objects]
            return -logits[chosen].sum() + 0 * logits.sum()

    with opened(data) as experiment:
        (target,) = experiment.setup.targets
        even, odd = (white_box(experiment, 8, objective=HideIn(parity), steps=8) for parity in (0, 1))
        alone = [result.scores["squares"].found for result in experiment.run([even, odd], [target])]
        assert all(0 < sum(found) < 96 for found in alone)
        for by in ("map", "objects"):
            worst = experiment.worst_by_image({even: 24, odd: 24}, target, by)
            assert worst.score.found == [0] * 24
            assert list(worst.variants.values()) == [odd if found else even for found in alone[0]]
        first = {sample.id for sample in experiment.on(8).dataset.samples}
        partly = experiment.worst_by_image({even: 24, odd: 8}, target, "objects").score.found
        assert partly == [
            found * (s.id not in first) for found, s in zip(alone[0], experiment.dataset.samples, strict=True)
        ]


def test_what_is_carried_at_one_confidence_is_not_carried_at_another(data, tmp_path):
    setup = Setup.open(data, {"limit": 2}, [analytic.squares()])
    (target,) = setup.targets

    def largest_change(confidence, carries):
        with Experiment.open(setup, tmp_path, {}, confidence=confidence) as experiment:
            small, large = white_box(experiment, 2), white_box(experiment, 8, steps=8)
            experiment.run([small], [target])
            if carries:
                for sample in experiment.dataset.samples:
                    experiment.ledger(large).carry(experiment.ledger(small), 2, sample)
            return experiment.run([large], [target])[0].record().largest_change

    assert [largest_change(0.9, True), largest_change(0.1, False), largest_change(0.9, False)] == [2, 8, 2]


def test_past_the_deadline_what_is_done_is_kept_and_nothing_more_is_begun(data):
    calls = []

    def detect(image):
        calls.append(1)
        if len(calls) == 6:
            monkeypatch.setattr(time, "monotonic", lambda: later)
        return np.zeros((0, 4)), [], []

    later = time.monotonic() + 2000
    setup = Setup.open(data, {"batch": 1}, [advyolo.Function(detect, analytic.NAMES)])
    with pytest.MonkeyPatch.context() as monkeypatch, Experiment.open(setup, None, {}) as experiment:
        experiment.workers.deadline = later - 1000
        for _ in range(2):
            with pytest.raises(OutOfTime):
                experiment.clean(setup.targets)
        assert (len(calls), experiment.missing(CLEAN, *setup.targets)) == (6, 18)
        assert experiment.on(4).clean(setup.targets).popitem()[1].record().images == 4


def test_a_damaged_image_is_refused_when_its_turn_comes(tmp_path):
    data = analytic.dataset(tmp_path, 3)
    put(data / "images" / "1.png", (data / "images" / "1.png").read_bytes()[:200])
    with opened(data) as experiment, pytest.raises(advyolo.InputError, match=r"1\.png: damaged"):
        experiment.clean(experiment.setup.targets)
