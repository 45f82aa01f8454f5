"""Plain measurements for the judge, made up without any image or model.

On the clean images the mAP is 0.6, and 900 of 1,000 objects are found, half of them ships and half cars. Ships are lost
first. `spread` is the standard deviation of the loss over the resamples.
"""

from itertools import count
from statistics import NormalDist

import numpy as np

from advyolo.judge.checks import CheckName
from advyolo.judge.evidence import Evidence
from advyolo.judge.measurement import AttackMeasurement, ConditionMeasurement, Measurement, Origin
from advyolo.metrics.rates import Estimate
from advyolo.results.knowledge import Knowledge
from advyolo.results.measures import Draws, ScoreRecord
from advyolo.results.weather import ConditionRecord

ALL_CHECKS_PASSED = dict.fromkeys(CheckName, True)
IMAGES = 1000
_NORMAL = np.array([0, *(NormalDist().inv_cdf((rank + 0.5) / 400) for rank in range(400))])
_ids = count()


def score(asr=0, hidden=0, invented=0, spread=0, images=IMAGES, with_objects=None, sampled=False, found_clean=900):
    """A score that has lost these shares of the clean mAP and of the found objects."""
    found = round(found_clean * (1 - hidden))
    cars = min(found, found_clean // 2)
    by_class = {"ship": found - cars, "car": cars}
    precision = Estimate(0.6 * (1 - asr - spread * _NORMAL), images)
    recall = Estimate(np.full(len(_NORMAL), found / 1000), images)
    false_alarms = round(invented * found_clean)
    draws = Draws(map=precision.packed(), recall=recall.packed(), effective_images=32)
    return ScoreRecord(
        map=precision.value,
        map50=0.9 * (1 - asr),
        map_interval=precision.interval(0),
        resampled_map=draws.map,
        by_class={},
        by_size={},
        outcomes={"found": found, "mislabelled": 0, "displaced": 0, "missed": 1000 - found, "invented": false_alarms},
        objects={"ship": 500, "car": 500},
        found_by_class=by_class,
        recall=recall.value,
        recall_interval=recall.interval(0),
        resampled_recall=draws.recall,
        recall_by_class={name: number / 500 for name, number in by_class.items()},
        false_alarms=false_alarms,
        false_alarms_per_image=false_alarms / images,
        images=images,
        images_with_objects=images if with_objects is None else with_objects,
        effective_images=images,
        sampled=sampled or images < IMAGES,
        order="fixed",
        smaller_samples={"32": draws},
    )


def _beside_clean(figures):
    shared = {name: figures[name] for name in ("images", "with_objects", "sampled", "found_clean") if name in figures}
    clean = score(**shared)
    return {"id": str(next(_ids)), "score": score(**figures), "clean": clean, "undefended": clean}


def attack(eps=4, knows=Knowledge.WEIGHTS, origin=Origin.GRADIENTS, full_effort=True, white_box=True, **figures):
    """By default, a sound white-box attack that takes nothing."""
    return AttackMeasurement(
        name="auto",
        eps=eps,
        knows=knows,
        origin=origin,
        full_effort=full_effort,
        white_box=white_box,
        largest_change=figures.pop("largest_change", None),
        **_beside_clean(figures),
    )


def level(sigma, **figures):
    """Blur at one level."""
    scale = {"level": sigma, "value": sigma, "at_zero": 0, "unit": "σ = {} px"}
    condition = ConditionRecord(id=f"blur-{sigma}", name="blur", **scale, asr={}, asr_interval={}, scores={})
    return ConditionMeasurement(condition=condition, **_beside_clean(figures))


def evidence(*measurements, found_clean=900, map50=0.9, **audit):
    """By default, that of a finished audit at ε = 4 in which every check passed."""
    clean = score(found_clean=found_clean)
    clean["map50"] = map50
    conditions = [each for each in measurements if isinstance(each, ConditionMeasurement)]
    usual = {"checks": ALL_CHECKS_PASSED, "budgets": [4], "headline_eps": 4, "conditions_asked": len(conditions)}
    return Evidence(
        target="m",
        clean=Measurement(id="clean", score=clean, clean=clean, undefended=clean),
        attacks=[each for each in measurements if isinstance(each, AttackMeasurement)],
        conditions=conditions,
        **usual | audit,
    )
