"""The verdicts and the gates, by tables of plain measurements. No model runs here."""

from dataclasses import replace

import pytest
from measurements import ALL_CHECKS_PASSED, attack, evidence, level

from advyolo.judge import checks, gate, limits
from advyolo.judge.doubts import Cause, doubts_on_audit
from advyolo.judge.fate import fate_under_attack
from advyolo.judge.gate import Thresholds
from advyolo.judge.measurement import Origin
from advyolo.judge.weather import fate_in_weather
from advyolo.judge.worst_case import halving_bracket, worst_case
from advyolo.results.knowledge import Knowledge

DATA, BASE, WEIGHTS = Knowledge
ROBUST, PARTLY, BROKEN, NOT_SHOWN = "robust", "only partly robust", "not robust", "not shown to be robust"


@pytest.mark.parametrize(
    ("measured", "fate"),
    [
        ({"asr": 0}, ROBUST),
        ({"asr": 0.19}, ROBUST),
        ({"asr": 0.21}, PARTLY),
        ({"asr": 0.49}, PARTLY),
        ({"asr": 0.51}, BROKEN),
        ({"asr": 0.15, "spread": 0.05}, PARTLY),  # its interval reaches over 20%
        ({"asr": 0.45, "spread": 0.05}, PARTLY),  # but only the figure itself can break it
        ({"hidden": 0.19}, ROBUST),
        ({"hidden": 0.21}, PARTLY),
        ({"hidden": 0.49}, PARTLY),
        ({"hidden": 0.51}, BROKEN),
        ({"invented": 0.19}, ROBUST),
        ({"invented": 0.21}, PARTLY),
        ({"invented": 3}, PARTLY),
    ],
)
def test_each_fate_begins_where_the_manual_says(measured, fate):
    assert fate_under_attack(evidence(attack(**measured))) == fate


UNTESTED = ALL_CHECKS_PASSED | dict.fromkeys(checks.ATTACK_TESTS)
DOUBTFUL = {
    "no attack": ({"origin": Origin.NOISE, "knows": DATA, "full_effort": False}, {}, Cause.NOT_MEASURED),
    "another tool's images": ({"origin": Origin.ANOTHER_TOOL, "full_effort": False}, {}, Cause.NOT_MEASURED),
    "a lesser attacker": ({"knows": BASE}, {}, Cause.NOT_MEASURED),
    "a smaller budget": ({"eps": 2}, {}, Cause.NOT_MEASURED),
    "too little effort": ({"full_effort": False}, {}, Cause.TOO_LITTLE_EFFORT),
    "few images with objects": ({"with_objects": 29}, {}, Cause.FEW_IMAGES),
    "no budget": ({"eps": 0}, {"budgets": [0], "headline_eps": 0}, Cause.NO_BUDGET),
    "a source that failed": ({}, {"lacks_a_source": True}, Cause.NOT_MEASURED),
    "unfinished": ({}, {"finished": False}, Cause.UNFINISHED),
    "a half-tested attack": ({}, {"checks": UNTESTED | {checks.ATTACK_TESTS[0]: True}}, Cause.ATTACK_UNTESTED),
    "an untested attack": ({}, {"checks": UNTESTED}, Cause.ATTACK_UNTESTED),
    **{
        f"failed {name}": ({}, {"checks": ALL_CHECKS_PASSED | {name: False}}, Cause.CHECK_FAILED)
        for name in checks.CheckName
        if name != "enough-images"
    },
}
EACH_THRESHOLD = [
    Thresholds(max_asr=1),
    Thresholds(min_map=0),
    Thresholds(max_condition_asr=1),
    Thresholds(min_recall={gate.EVERY_CLASS: 0}),
    Thresholds(max_false_alarms=1000),
]


@pytest.mark.parametrize("case", DOUBTFUL)
def test_a_doubt_keeps_a_favourable_figure_from_any_fate_or_gate_but_not_a_loss(case):
    measured, audit, cause = DOUBTFUL[case]
    kind = evidence(attack(**measured), level(1), **audit)
    assert [doubt.cause for doubt in doubts_on_audit(kind)] == [cause]
    assert fate_under_attack(kind) == NOT_SHOWN
    assert all(gate.missed(kind, thresholds) for thresholds in EACH_THRESHOLD)
    assert fate_under_attack(evidence(attack(asr=0.6, **measured), **audit)) == BROKEN


def test_without_those_doubts_every_lenient_gate_passes():
    sound = evidence(attack(with_objects=30), level(1))
    assert [gate.missed(sound, thresholds) for thresholds in EACH_THRESHOLD] == [[]] * 5


def test_a_detector_that_finds_nothing_at_the_confidence_passes_nothing():
    blind = evidence(attack(found_clean=0), found_clean=0)
    assert fate_under_attack(blind) == NOT_SHOWN
    assert "finds no object" in gate.missed(blind, Thresholds(min_map=0))[-1]


def test_only_an_attack_that_takes_nearly_everything_needs_no_test():
    assert doubts_on_audit(evidence(attack(asr=0.91), checks=UNTESTED)) == []
    halved = evidence(attack(asr=0.89), checks=UNTESTED)
    assert gate.missed(halved, Thresholds(max_asr=0.95)) == ["m: the attack itself has not been tested on it"]


def test_an_attack_on_fewer_images_fails_a_gate_only_where_it_clearly_misses():
    noisy = attack(invented=1, eps=2, images=32)
    noisy.score["false_alarms_per_image_interval"] = [20, 36]
    measured = evidence(attack(asr=0.3), noisy)
    assert [bool(gate.missed(measured, Thresholds(max_false_alarms=most))) for most in (19, 21)] == [True, False]


# The clean mAP is 0.6, and 900 of 1,000 objects are found: 450 of 500 in each of the classes ship and car.
@pytest.mark.parametrize(
    ("measurements", "met", "missed"),
    [
        ([attack(asr=0.3)], {"max_asr": 0.31}, {"max_asr": 0.29}),
        ([attack(hidden=0.3)], {"max_asr": 0.31}, {"max_asr": 0.29}),
        ([attack(asr=0.3)], {"min_map": 0.41}, {"min_map": 0.43}),
        ([attack(hidden=0.3)], {"min_map": 0.41}, {"min_map": 0.43}),
        ([attack(), level(1, asr=0.1), level(2, asr=0.3)], {"max_condition_asr": 0.31}, {"max_condition_asr": 0.29}),
        ([attack(), level(1, hidden=0.3)], {"max_condition_asr": 0.31}, {"max_condition_asr": 0.29}),
        ([attack(hidden=-0.05)], {"min_recall": {"": 0.89}}, {"min_recall": {"": 0.91}}),
        ([attack(hidden=0.2)], {"min_recall": {"": 0.71}}, {"min_recall": {"": 0.73}}),
        ([attack(), level(1, hidden=0.2)], {"min_recall": {"": 0.71}}, {"min_recall": {"": 0.73}}),
        ([attack(hidden=0.2)], {"min_recall": {"car": 0.89}}, {"min_recall": {"ship": 0.55}}),  # ships go first
        ([attack(invented=1)], {"max_false_alarms": 0.91}, {"max_false_alarms": 0.89}),
        ([attack(), level(1, invented=1)], {"max_false_alarms": 0.91}, {"max_false_alarms": 0.89}),
        # An attack that is not the worst case may still raise the most false alarms.
        ([attack(asr=0.3, hidden=0.1), attack(invented=1)], {"max_false_alarms": 0.91}, {"max_false_alarms": 0.89}),
        # A sampled figure passes only if its interval does.
        ([attack(asr=0.3, spread=0.02)], {"max_asr": 0.31}, {"max_asr": 0.29}),
        ([attack(asr=0.3, spread=0.02, sampled=True)], {"max_asr": 0.4}, {"max_asr": 0.31}),
        ([attack(asr=0.3, spread=0.02, sampled=True)], {"min_map": 0.36}, {"min_map": 0.41}),
        # A smaller budget, a lesser attacker and another tool's images all count in the worst case.
        ([attack(asr=0.1), attack(asr=0.3, eps=2)], {"max_asr": 0.31}, {"max_asr": 0.29}),
        ([attack(asr=0.1), attack(asr=0.3, knows=DATA)], {"max_asr": 0.31}, {"max_asr": 0.29}),
        ([attack(asr=0.1), attack(asr=0.3, origin=Origin.ANOTHER_TOOL)], {"max_asr": 0.31}, {"max_asr": 0.29}),
        ([attack(asr=0.1), attack(asr=0.9, eps=5)], {"max_asr": 0.11}, {"max_asr": 0.09}),
        # Objects are counted under whichever attack loses most, though another leaves a lower mAP.
        ([attack(asr=0.2, hidden=0.1), attack(asr=0.1, hidden=0.3)], {"max_asr": 0.31}, {"max_asr": 0.29}),
    ],
)
def test_each_threshold_holds_its_own_figure(measurements, met, missed):
    measured = evidence(*measurements)
    assert gate.missed(measured, Thresholds(**met)) == []
    assert len(gate.missed(measured, Thresholds(**missed))) >= 1


def test_the_gate_reads_the_largest_budget_and_the_verdict_the_headline():
    measured = evidence(attack(eps=2), attack(asr=0.1), attack(asr=0.7, eps=8), budgets=[2, 4, 8])
    assert fate_under_attack(measured) == ROBUST
    assert "ASR is 0.700 under auto at ε = 8" in gate.missed(measured, Thresholds(max_asr=0.5))[0]


def test_a_lesser_attacker_is_faced_without_what_a_greater_one_does():
    measured = evidence(attack(asr=1), attack(asr=0.1, knows=DATA), knows=DATA)
    assert (fate_under_attack(measured), gate.missed(measured, Thresholds(max_asr=0.2))) == (ROBUST, [])


def test_objects_that_a_defence_itself_loses_count_as_lost():
    blinded = attack(found_clean=300)
    assert fate_under_attack(evidence(blinded)) == ROBUST
    assert fate_under_attack(evidence(replace(blinded, undefended=attack().clean))) == BROKEN


def test_an_attack_on_fewer_images_is_the_worst_case_only_if_it_is_really_worse():
    on_all = attack(asr=0.3)
    assert worst_case([on_all, attack(asr=0.32, spread=0.05, eps=2, images=32)], WEIGHTS, 4).by_map is on_all
    assert worst_case([on_all, attack(asr=0.6, spread=0.05, eps=2, images=32)], WEIGHTS, 4).by_map.images == 32


def test_only_a_gate_that_could_still_pass_asks_for_more_images():
    close = attack(asr=0.3, spread=0.02, sampled=True)
    assert gate.undecided(evidence(close), Thresholds(max_asr=0.31)) == [close]
    assert gate.undecided(evidence(close), Thresholds(max_asr=0.6)) == []
    assert gate.undecided(evidence(close), Thresholds(max_asr=0.31, min_map=0.59)) == []


@pytest.mark.parametrize(
    ("asr_by_eps", "bracket"),
    [({1: 0.9}, (0, 1)), ({2: 0.1, 4: 0.49, 5: 0.51, 8: 1}, (4, 5)), ({2: 0.1, 4: 0.3}, (4, None))],
)
def test_the_halving_budget_is_bracketed(asr_by_eps, bracket):
    assert halving_bracket([attack(asr=asr, eps=eps) for eps, asr in asr_by_eps.items()], WEIGHTS) == bracket


def noise(asr):
    return attack(asr=asr, origin=Origin.NOISE, knows=DATA, full_effort=False, white_box=False)


def transfer(asr):
    return attack(asr=asr, knows=DATA, white_box=False)


@pytest.mark.parametrize(
    ("check", "measurements", "passes"),
    [
        (checks.stronger_than_noise, [attack(asr=0.1), noise(0.11)], True),
        (checks.stronger_than_noise, [attack(asr=0.1), noise(0.15)], False),
        (checks.stronger_than_noise, [attack(asr=0.4), transfer(0), noise(0.15)], True),  # a weak one harms nothing
        (checks.white_box_is_stronger, [attack(asr=0.3), transfer(0.305)], True),
        (checks.white_box_is_stronger, [attack(asr=0.3), transfer(0.35)], False),
        (checks.within_budget, [attack(largest_change=4)], True),
        (checks.within_budget, [attack(largest_change=5)], False),
        (checks.enough_images, [attack(with_objects=30)], True),
        (checks.enough_images, [attack(with_objects=29)], False),
        (checks.enough_images, [attack(), level(1, with_objects=5)], False),
    ],
)
def test_each_check_passes_and_fails(check, measurements, passes):
    outcome = check(evidence(*measurements))
    assert isinstance(outcome, list)
    assert (not outcome) is passes


@pytest.mark.parametrize(
    ("source", "target", "asr", "passes"),
    [(0.31, 0.9, 0, True), (0.28, 0.9, 0.1, False), (0.28, 0.9, 0.95, True), (0.28, 0.47, 0.1, True), (0, 0, 0, False)],
)
def test_a_poor_source_is_good_enough_on_hard_data_or_if_it_does_harm(source, target, asr, passes):
    assert (not checks.findings_on_source("s", source, evidence(map50=target), [transfer(asr)])) is passes


@pytest.mark.parametrize(
    ("levels", "fate"),
    [
        ([level(1, asr=0.05), level(2, asr=0.19)], ROBUST),
        ([level(1, asr=0.05), level(2, hidden=0.3)], PARTLY),
        ([level(1, asr=0.05), level(2, asr=0.51)], BROKEN),
        ([level(1, with_objects=16)], NOT_SHOWN),
    ],
)
def test_weather_has_a_fate_of_its_own_whatever_attacks_do(levels, fate):
    assert fate_in_weather(evidence(attack(asr=1), *levels)) == fate
    assert fate_under_attack(evidence(attack(), *levels)) == ROBUST


def test_weather_alone_can_pass_a_gate_unless_a_condition_is_missing():
    alone = evidence(level(1, asr=0.1), budgets=[])
    assert (fate_under_attack(alone), gate.missed(alone, Thresholds(max_condition_asr=0.2))) == ("not tested", [])
    assert gate.missed(replace(alone, conditions_asked=2), Thresholds(max_condition_asr=0.2))


@pytest.mark.parametrize("asked", [(1, 2, 3), (3,), (1,), (0.5, 2)])
@pytest.mark.parametrize(
    ("fails_from", "sides"), [(0.1, (None, 0.25)), (0.7, (0.5, 1)), (2.2, (2, 2.5)), (9, (3, None))]
)
def test_a_limit_is_measured_on_both_sides_whichever_levels_were_asked_for(asked, fails_from, sides):
    def measure(at):
        return level(at, hidden=0.3 if at >= fails_from else 0.05)

    measured = evidence(*map(measure, asked))
    while at := limits.next_level(limits.by_condition([*measured.conditions, *measured.limit_searches])["blur"]):
        measured = replace(measured, limit_searches=[*measured.limit_searches, measure(at)])
    (limit,) = limits.limits(measured)
    assert tuple(side and side.level for side in (limit.holds, limit.fails)) == sides
    assert (limit.first_class and limit.first_class.name) == (limit.fails and "ship")


def test_a_tenth_is_interpolated_only_between_near_levels():
    assert limits.tolerance(evidence(level(3, asr=0.8))).tenth_at == {"blur": None}
    near = evidence(level(1, asr=0.05), level(2, asr=0.55), level(3, asr=0.8))
    assert limits.tolerance(near).tenth_at["blur"] == pytest.approx(1.1)
