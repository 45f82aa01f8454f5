"""The one command that would teach or help the most, after an audit."""

from pathlib import PurePath

from advyolo.results.audit_result import AuditResult, Invocation

ANY_BASE = "yolov8n.pt"
_OF_RELEASED = Invocation(audit=["audit", "--data", "DATA", "...", "--out", "run"], data=["--data", "DATA"], targets={})


def next_command(result: AuditResult, target: str, is_weak: bool) -> tuple[str, list[str]]:
    """What it is for, and its words."""
    said = result.invocation or _OF_RELEASED
    audit = said.audit
    untested = result.untested.get(target, {})
    failed = {check.name for check in result.checks if check.passed is False}
    if result.pending:
        return "finish the audit, if it is not still running", audit
    if "targets-are-good" in failed and not is_weak:
        return "look at the labels as they are read", [
            "data",
            *_without(said.data, "--tile", "--no-tile")[1:],
            "--draw",
            "preview",
        ]
    if is_weak and target in said.targets:
        out = f"{PurePath(said.targets[target]).stem}-hardened.pt"
        options = "--model", said.targets[target], "--eps", str(max(1, result.headline_eps)), "--out", out
        return "train it against such attacks", ["harden", *_without(said.data, "--limit"), *options]
    wrong = [
        flag for check, flag in (("enough-images", "--limit"), ("images-are-unseen", "--split")) if check in failed
    ]
    if set(wrong) & set(audit) and "--images-from" not in audit:
        return "audit all the validation images", _elsewhere(_without(audit, *wrong), "all")
    if result.knows == "weights" and "--no-white-box" in untested.get("weights", ""):
        return "attack it by its own gradients", _without(audit, "--no-white-box")
    if is_weak and not any(model.defends for model in result.models.values()):
        return "see whether an input filter helps", [*audit, "--defence", "jpeg", "--defence", "median"]
    if "--source" in untested.get("data", ""):
        return "attack it from another detector of yours", [*audit, "--source", "OTHER.pt"]
    if "--base" in untested.get("base", "") or untested.get("data", "").startswith("only noise"):
        attacked = _without(audit, "--attack") if untested.get("data", "").startswith("only noise") else audit
        # Without splits, training holds images out, so that others are scored.
        again = _elsewhere(attacked, "base") if result.dataset.split == "all" else attacked
        return "face a stronger transfer attack", [*again, "--base", result.models[target].base or ANY_BASE]
    if "--full" not in audit:
        better = _without(audit, "--source-minutes") if "sources-are-good" in failed else audit
        return "confirm this with the long protocol", [*better, "--full"]
    case = result.worst_case[target]
    limit = min(1, round((case.curve[-1].asr or 0) + 0.1, 2))
    rung = ["--knows", case.knows or "data"]
    return "hold later versions to this level", [
        *_without(audit, "--max-asr", "--knows"),
        *rung,
        "--max-asr",
        str(limit),
    ]


def _without(words: list[str], *flags: str) -> list[str]:
    """Without these options and their values."""
    pairs = zip(["", *words], words, strict=False)
    return [word for before, word in pairs if word not in flags and (before not in flags or word.startswith("--"))]


def _elsewhere(audit: list[str], suffix: str) -> list[str]:
    """In a new folder, which an audit's words end with."""
    *words, folder = _without(audit, "--detections")
    return [*words, f"{PurePath(folder)}-{suffix}"]
