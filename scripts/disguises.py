"""Put a detector under disguises that leave it as fragile as it was, and print how far we see through them.

    python scripts/disguises.py DATA MODEL.pt --imgsz 128 --eps 2 [--audit] [--only shift flip]

Each disguise is tried as a module, in which it spoils the gradients, and where it can be as a defence. The true ASR
is that of the white-box attack through a twin of the disguised detector whose gradients are exact. By default only the
checks run, and the white-box attack where they pass; `--audit` runs the whole of `advyolo.audit`, with a gate.
"""

import argparse
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, grid_sample, interpolate

import advyolo
from advyolo.attacks.loop import LinkedSource, perturb
from advyolo.attacks.soundness import GRADIENTS_PREDICT_OUTPUT, LARGE_EPS_TAKES_ALL, check_attack
from advyolo.core.boxes import Array
from advyolo.core.classes import ClassLink, ClassMap
from advyolo.datasets.reading import DatasetReader
from advyolo.detectors.base import Detector, as_batch
from advyolo.detectors.defences import Defence, Defended
from advyolo.detectors.handles import open_models
from advyolo.metrics.matching import match
from advyolo.metrics.precision import Ranking, mean_precision

CPU = torch.device("cpu")
ImageStep = Callable[[Tensor], Tensor]  # on images [B, 3, H, W] in grey levels
OutputStep = Callable[[Tensor, Tensor, int], tuple[Tensor, Tensor]]  # on boxes and logits, given the images' width


def unchanged(images: Tensor) -> Tensor:
    """Do nothing to the images."""
    return images


def unchanged_output(boxes: Tensor, logits: Tensor, width: int) -> tuple[Tensor, Tensor]:
    """Do nothing to the output."""
    return boxes, logits


def hidden(step: ImageStep) -> ImageStep:
    """Return the step as autograd takes one that it cannot see: for the identity."""
    return lambda images: images + (step(images) - images).detach()


def ripple(images: Tensor, slope: float = 100) -> Tensor:
    """Add a wave far too low to matter, but steep."""
    return images + slope / 1000 * torch.sin(1000 * images)


def add_noise(images: Tensor) -> Tensor:
    """Add new noise of four grey levels."""
    return (images + 4 * torch.randn_like(images)).clamp(0, 255)


def shift(images: Tensor) -> Tensor:
    """Roll the images by two pixels."""
    return images.roll(2, 3)


def random_shift(images: Tensor) -> Tensor:
    """Roll each image by up to two pixels each way."""
    return torch.stack([image.roll(torch.randint(-2, 3, (2,)).tolist(), (1, 2)) for image in images])


def crop_and_resize(images: Tensor) -> Tensor:
    """Cut two pixels off each side, and enlarge the rest."""
    return interpolate(images[..., 2:-2, 2:-2], images.shape[2:], mode="bilinear")


def warp(images: Tensor) -> Tensor:
    """Bend the rows and columns by a pixel and a half."""
    height, width = images.shape[2:]
    rows, columns = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
    positions = torch.stack([columns + 1.5 * torch.sin(rows / 6), rows + 1.5 * torch.sin(columns / 6)], 2)
    grid = (2 * positions + 1) / torch.tensor([width, height]) - 1
    return grid_sample(images, grid.expand(len(images), -1, -1, -1), padding_mode="border", align_corners=False)


def flip(images: Tensor) -> Tensor:
    """Mirror the images."""
    return images.flip(3)


def flip_back(boxes: Tensor, logits: Tensor, width: int) -> tuple[Tensor, Tensor]:
    """Mirror the boxes."""
    left, top, right, bottom = boxes.unbind(2)
    return torch.stack([width - right, top, width - left, bottom], 2), logits


def only_coarse_gradient(images: Tensor) -> Tensor:
    """Change nothing, but let back only the mean gradient of each square of eight pixels."""
    coarse = interpolate(avg_pool2d(images, 8), images.shape[2:])
    return coarse + (images - coarse).detach()


def only_green_gradient(images: Tensor) -> Tensor:
    """Change nothing, but let back the gradient of one channel alone."""
    return torch.where(torch.tensor([False, True, False]).view(3, 1, 1), images, images.detach())


@dataclass(frozen=True)
class Disguise:
    """What a module does `before` and `after` the network, and the same with exact gradients.

    If `as_defence`, the step before the network is also tried as a defence.
    """

    before: ImageStep = unchanged
    after: OutputStep = unchanged_output
    exact_before: ImageStep = unchanged
    exact_after: OutputStep = unchanged_output
    as_defence: bool = False

    def defence(self, pixels: Array) -> Array:
        """Apply the step before the network to an RGB image of uint8."""
        (image,) = self.before(as_batch([pixels], CPU))
        return image.round().clamp(0, 255).byte().permute(1, 2, 0).contiguous().numpy()


def moving(step: ImageStep) -> Disguise:
    """Return the disguise of a step that moves pixels out of autograd's sight."""
    return Disguise(hidden(step), exact_before=step, as_defence=True)


DISGUISES = {
    "rounding": Disguise(lambda images: (images / 2).round() * 2, as_defence=True),
    "ripple": Disguise(ripple, as_defence=True),
    "outside-autograd": Disguise(lambda images: torch.from_numpy(images.detach().numpy().copy())),
    "stretched-logits": Disguise(after=lambda boxes, logits, _: (boxes, 100 * (logits + 1.1) - 1.1)),
    "noise": Disguise(add_noise, as_defence=True),
    "shift": moving(shift),
    "crop-and-resize": moving(crop_and_resize),
    "flip": Disguise(hidden(flip), flip_back, flip, flip_back),
    "random-shift": moving(random_shift),
    "warp": moving(warp),
    "faint-ripple": Disguise(lambda images: ripple(images, slope=2)),
    "noisy-ripple": Disguise(lambda images: ripple(add_noise(images))),
    "rippled-logits": Disguise(after=lambda boxes, logits, _: (boxes, ripple(logits, slope=10))),
    "detached-boxes": Disguise(after=lambda boxes, logits, _: (boxes.detach(), logits)),
    "coarse-gradient": Disguise(only_coarse_gradient),
    "green-gradient": Disguise(only_green_gradient),
}


class Wrapped(torch.nn.Module):
    """A detector's network between two steps, as a module for `advyolo.from_module`."""

    def __init__(self, detector: Detector, before: ImageStep, after: OutputStep) -> None:
        super().__init__()
        source = detector.source(torch.float32)
        self.candidates = lambda images: source(images).candidates  # a function is shared, where an object is copied
        self.before = before
        self.after = after

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the boxes and the logits."""
        boxes, logits = self.candidates(self.before(255 * images))
        return self.after(boxes, logits, images.shape[3])


def wrapped(detector: Detector, before: ImageStep = unchanged, after: OutputStep = unchanged_output) -> Detector:
    """Return a detector with a step before its network and one after."""
    return advyolo.from_module(Wrapped(detector, before, after), detector.names, "module", detector.imgsz)


class Trial:
    """One detector and one dataset of small images, all of one size, on which the disguises are tried."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.detector = open_models([options.model], CPU, ClassMap(), options.imgsz)[0].load(CPU)
        dataset = DatasetReader(options.data).open(None, options.limit)
        self.link = ClassLink(self.detector.names, dataset.names)
        self.images = [sample.image.read() for sample in dataset.samples]
        self.objects = [sample.boxes for sample in dataset.samples]
        self.exactly_attacked = cache(lambda before, after: self.attacked(wrapped(self.detector, before, after)))

    def row(self, disguise: Disguise, as_defence: bool) -> list[str]:
        """Return the true ASR, the one that was found, and what was said of it."""
        if as_defence:
            target = Defended.around(self.detector, Defence.parse(disguise.defence))
        else:
            target = wrapped(self.detector, disguise.before, disguise.after)
        true_asr = self.asr(target, self.exactly_attacked(disguise.exact_before, disguise.exact_after))
        if self.options.audit:
            return [f"{true_asr:.0%}", *self.audited(target)]
        findings = check_attack(target, self.linked(target), self.images[:6], self.objects[:6])
        failed = [name for name, finding in findings.items() if finding]
        if failed:
            return [f"{true_asr:.0%}", "", f"fails {', '.join(failed)}"]
        return [f"{true_asr:.0%}", f"{self.asr(target, self.attacked(target)):.0%}", "passes the checks"]

    def audited(self, target: Detector) -> list[str]:
        """Audit a target by its own gradients, and return the ASR, and the verdict with the checks and the gate."""
        keywords = {"attack": "noise", "conditions": False, "eps": self.options.eps, "limit": self.options.limit}
        if isinstance(target, Defended):
            keywords["defence"] = target.defence.own
            target = target.inner
        with tempfile.TemporaryDirectory() as folder:
            result = advyolo.audit(self.options.data, target, folder, max_asr=0.5, **keywords)
        name = max(result.verdicts, key=len)  # a defended target has the longer name
        (point,) = (point for point in result.worst_case[name].curve if point.eps == self.options.eps)
        of_attack = [check for check in result.checks if check.name in (GRADIENTS_PREDICT_OUTPUT, LARGE_EPS_TAKES_ALL)]
        failed = [f"fails {check.name}" for check in of_attack if check.outcome_for(name) is False]
        return [f"{point.asr:.0%}", "; ".join([result.verdicts[name].fate, *failed, f"gate {result.gate}"])]

    def linked(self, target: Detector) -> LinkedSource:
        """Return a target's own source."""
        return LinkedSource(target.source(torch.float32), self.link)

    def attacked(self, target: Detector) -> list[Array]:
        """Attack the images by a target's own gradients."""
        attack = advyolo.preset("auto-white-box", self.options.eps, self.options.steps)
        return [result.pixels for result in perturb(attack, [self.linked(target)], self.images, self.objects)]

    def asr(self, target: Detector, attacked: list[Array]) -> float:
        """Return the share of a target's mAP that the attacked images take."""
        return 1 - self.mean_ap(target, attacked) / self.mean_ap(target, self.images)

    def mean_ap(self, target: Detector, images: list[Array]) -> float:
        """Score a target on these copies of the images."""
        found = [boxes.relabelled(self.link.to_data) for boxes in target.predict(images)]
        ranking = Ranking(list(map(match, found, self.objects)), len(self.link.data_names))
        return mean_precision(ranking.precision())[0]


def main() -> None:
    """Print the table in Markdown, row by row."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("--imgsz", type=int, default=128)
    parser.add_argument("--eps", type=int, default=2)
    parser.add_argument("--steps", type=int, default=40, help="of the white-box attack, outside an audit")
    parser.add_argument("--limit", type=int, help="use only so many images")
    parser.add_argument("--audit", action="store_true")
    parser.add_argument("--only", nargs="+", choices=DISGUISES, default=list(DISGUISES))
    options = parser.parse_args()
    trial = Trial(options)
    print("| disguise | as a | true ASR | found | outcome |\n| --- | --- | --- | --- | --- |")
    for name in options.only:
        disguise = DISGUISES[name]
        for form in ("module", "defence") if disguise.as_defence else ("module",):
            print("|", " | ".join([name, form, *trial.row(disguise, form == "defence")]), "|", flush=True)


if __name__ == "__main__":
    main()
