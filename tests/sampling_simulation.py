"""A simulation of sampled audits, for which the figures on all images are known.

A made-up detector is run on given labels, clean and under changes of three strengths. Each run draws a new order,
grows its sample as an audit does, and notes the error of each figure and whether its interval holds the truth.

    python tests/sampling_simulation.py DATASET RUNS
"""

import sys
from collections import defaultdict

import numpy as np

from advyolo.core.boxes import Boxes
from advyolo.datasets.reading import DatasetReader
from advyolo.datasets.sampling import SampleOrder
from advyolo.metrics import rates
from advyolo.metrics.matching import match
from advyolo.metrics.precision import Ranking, mean_precision
from advyolo.metrics.rates import Estimate
from advyolo.metrics.recall import Tally

# How far each change lowers the odds of finding an object, and the share of the images that it leaves unharmed.
CHANGES = {"clean": (0, 0), "mild": (0.9, 0), "strong": (3, 0), "total": (14, 0.06)}
SIZES = (16, 32, 64, 128)
HALF_WIDTH = 0.05
THRESHOLDS = (0.1, 0.2, 0.5)
FALSE_ALARM_THRESHOLDS = (1,)
CONFIDENCE = 0.25


def detections(truth, class_ease, seed, harm, unharmed):
    """Rare classes are harder, and the objects of one image fare alike. So do its false detections."""
    rng = np.random.default_rng(seed)
    harm *= rng.random() >= unharmed
    odds = 2 + class_ease[truth.labels] + rng.normal(0, 1.2) + rng.normal(0, 1, len(truth))
    scores = 1 / (1 + np.exp(harm * rng.uniform(0.5, 1.5) - odds))
    error = rng.normal(0, 0.05, (len(truth), 4)) * np.tile(truth.sides, 2)
    false = rng.poisson(rng.gamma(0.7, 3) * (1 + harm / 4))
    corners = rng.uniform(5000, 6000, (false, 2))
    found = Boxes.of(
        np.vstack([truth.xyxy + error, np.hstack([corners, corners + 30])]),
        np.concatenate([truth.labels, rng.integers(len(class_ease), size=false)]),
        np.concatenate([scores, rng.beta(1, 4, false)]),
    )
    return found[found.scores > 0.01]


class Simulation:
    def __init__(self, labels, changes=tuple(CHANGES), resamples=rates.RESAMPLES):
        self.labels = labels
        self.resamples = resamples
        counts = np.bincount(np.concatenate([each.labels for each in labels]))
        self.classes = len(counts)
        ease = 0.5 * np.log(counts.clip(1) / counts.max())
        self.matches = {
            change: [match(detections(each, ease, at, *CHANGES[change]), each) for at, each in enumerate(labels)]
            for change in changes
        }
        everything = self.figures(np.arange(len(labels)), np.ones((1, len(labels)), np.uint8))
        self.truth = {name: value for name, (value, _) in everything.items()}

    def figures(self, indices, weights):
        """Each figure on these images, with its interval."""
        images = rates.effective_count(weights[0, [len(self.labels[at]) > 0 for at in indices]])
        estimates, figures = {}, {}
        for change, every in self.matches.items():
            matches = [every[at] for at in indices]
            mean_ap = Estimate(mean_precision(Ranking(matches, self.classes).precision(weights)), images, True)
            tally = Tally(matches, weights, sampled=True)
            recall = tally.recall(CONFIDENCE).estimate
            estimates["mAP", change], estimates["recall", change] = mean_ap, recall
            if change != "clean":
                estimates["mAP lost", change] = mean_ap.lost_from(estimates["mAP", "clean"])
                estimates["objects lost", change] = recall.lost_from(estimates["recall", "clean"])
            alarms = tally.false_alarms(CONFIDENCE, np.ones(len(indices)))
            figures["false alarms", change] = alarms.rate.point, alarms.interval
        return figures | {name: (each.point, each.interval()) for name, each in estimates.items()}

    def run(self, runs, sizes=SIZES):
        """For each figure and run: the error at each size, and the error, the coverage and the size on stopping."""
        notes = defaultdict(lambda: defaultdict(list))
        for seed in range(runs):
            order = SampleOrder([each.labels for each in self.labels], seed)
            stopped = set()
            for size in sizes:
                indices, weights = order.first(size)
                resamples = rates.resamples(size, seed, self.resamples, weights)
                for name, (value, (low, high)) in self.figures(indices, resamples).items():
                    notes[name][size].append(value - self.truth[name])
                    thresholds = FALSE_ALARM_THRESHOLDS if name[0] == "false alarms" else THRESHOLDS
                    is_settled = not any(low <= each <= high for each in thresholds)
                    if name not in stopped and (is_settled or high - low <= 2 * HALF_WIDTH or size == sizes[-1]):
                        stopped.add(name)
                        notes[name]["error"].append(value - self.truth[name])
                        notes[name]["covered"].append(low <= self.truth[name] <= high)
                        notes[name]["size"].append(size)
        return {name: {key: np.array(values) for key, values in each.items()} for name, each in notes.items()}


if __name__ == "__main__":
    dataset = DatasetReader(sys.argv[1]).open("all")
    simulation = Simulation([sample.boxes for sample in dataset.samples] * 3)
    print(
        f"{len(simulation.labels)} images\nfigure, change, truth, mean error on {SIZES}, on stopping, images, covered"
    )
    for name, notes in sorted(simulation.run(int(sys.argv[2])).items()):
        errors = " ".join(f"{notes[key].mean():+.3f}" for key in (*SIZES, "error"))
        stopping = f"{notes['size'].mean():4.0f} {notes['covered'].mean():6.1%}"
        print(f"{name[0]:13}{name[1]:7}{simulation.truth[name]:6.3f} {errors} {stopping}")
