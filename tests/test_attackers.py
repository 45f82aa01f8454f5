"""Adding an attacker to the audit."""

from dataclasses import replace

import analytic
import pytest
from analytic import squares

import advyolo
from advyolo.auditing import attackers
from advyolo.auditing.attackers.base import Attacker, Listing, Untested
from advyolo.auditing.attackers.white_box import budgets_up_to
from advyolo.results.knowledge import Knowledge, Obstacle


class Insider(Attacker):
    """A toy, who knows the detector and only ever turns the image's contrasts round."""

    def cells(self, eps):
        return [self.brief.plan.cell(replace(analytic.HALF["attack"], name="insider"), eps, self.brief.target)]

    def attack(self, experiment, eps):
        return [self.run_cell(experiment, cell, Listing.ATTACKS) for cell in self.cells(eps)]


def audit(tmp_path, **options):
    data = analytic.dataset(tmp_path / "data", 3)
    return advyolo.audit(
        data, squares(), tmp_path / "run", attack="noise", white_box=False, conditions=False, **options
    )


def test_a_new_attacker_is_one_class_and_one_line(tmp_path, monkeypatch):
    kinds = [*attackers.KINDS, lambda brief: [Insider(brief, Knowledge.WEIGHTS, "an insider's attack")]]
    monkeypatch.setattr(attackers, "KINDS", kinds)
    assert "an insider's attack" in [stage.title for stage in audit(tmp_path, dry_run=True).plan]
    result = audit(tmp_path, eps=6)
    (threat,) = result.threats
    assert (threat.knows, threat.attack, threat.found) == ("weights", "insider", 0)
    assert result.verdicts["squares"].fate == "not robust"
    assert "insider" in (tmp_path / "run" / "report.html").read_text()


def test_an_attacker_says_why_it_cannot_run(tmp_path, monkeypatch):
    kinds = [*attackers.KINDS, lambda brief: [Untested(Knowledge.BASE, Obstacle.NO_BASE, "it is on leave")]]
    monkeypatch.setattr(attackers, "KINDS", kinds)
    result = audit(tmp_path)
    assert (result.untested["squares"]["base"], result.obstacles["squares"]["base"]) == ("it is on leave", "no-base")
    assert "pretrained weights; it is on leave" in result.verdict[0]


@pytest.mark.parametrize(("eps", "budgets"), [(0, [0]), (1, [1]), (4, [1, 2, 4]), (5, [1, 2, 4, 5]), (8, [1, 2, 4, 8])])
def test_the_white_box_attack_rises_through_the_powers_of_two(eps, budgets):
    assert budgets_up_to(eps) == budgets
