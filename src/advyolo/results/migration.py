"""Reading an audit's results, including those that releases 0.1.0 and 0.2.0 wrote."""

from typing import Any

from advyolo.results.audit_result import AttackCell, AuditResult
from advyolo.results.knowledge import Knowledge
from advyolo.results.measures import ScoreRecord

_QUICK_STEPS_OF_OLD = {"auto": 20, "auto-white-box": 40}


def parse_audit(content: dict[str, Any]) -> AuditResult:
    """Read the content of an audit's results.json, and fill in what an earlier release did not record."""
    result = AuditResult.parse(content)
    if "clean_on" in content:
        return result
    result["written_by"] = result.versions["advyolo"]
    result.settings.setdefault("knows", Knowledge.WEIGHTS)
    result.settings["conditions"] = [f"{record.name}:{record.level}" for record in result.conditions]
    images = result.dataset.images
    result["clean_on"] = {target: {str(images): score} for target, score in result.clean.items()}
    attacked = [cell.scores for cell in result.cells]
    in_weather = [record.scores for record in result.conditions]
    for scores in (result.clean, *attacked, *in_weather):
        for score in scores.values():
            _count_images(score, images)
    for cell in result.cells:
        _describe_attacker(cell, result)
    return result


def _count_images(score: ScoreRecord, images: int) -> None:
    """Earlier releases scored every image."""
    score["images"] = images
    score["images_with_objects"] = images - score.outcomes["empty_images"]


def _describe_attacker(cell: AttackCell, result: AuditResult) -> None:
    """Work out what an old cell's attacker knew, and whether that was its own attack at full effort."""
    knows = {target: Knowledge.WEIGHTS if target in cell.white_box else Knowledge.DATA for target in cell.scores}
    cell["knows"] = knows | dict(cell.knows)
    has_steps = cell.name in _QUICK_STEPS_OF_OLD and (cell.steps or 0) >= _QUICK_STEPS_OF_OLD[cell.name]
    source_was_cut_short = result.invocation is not None and "--source-minutes" in result.invocation.audit
    full_effort = {}
    for target in cell.scores:
        if cell.knowledge_of(target) is Knowledge.WEIGHTS:
            is_own = cell.name == "auto-white-box"
        else:
            is_own = cell.name == "auto" and not source_was_cut_short
        full_effort[target] = is_own and has_steps and not cell.custom
    cell["full_effort"] = full_effort
