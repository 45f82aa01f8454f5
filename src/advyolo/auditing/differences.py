"""Which differences within an audit are real."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

from advyolo.engine.scoring import CellResult
from advyolo.metrics.rates import Estimate
from advyolo.results.measures import CellRecord


def comparisons(attacks: Sequence[CellResult]) -> list[dict[str, Any]]:
    """Paired differences: in ATR between attacks at one budget, and in ASR between targets under one attack."""
    real = [result for result in attacks if not result.cell.attack.is_control]

    def name(result: CellResult) -> str:
        sources = ", ".join(source.name for source in result.cell.sources)
        return result.cell.attack.name + f" from {sources}" * bool(sources and len({r.cell.sources for r in real}) > 1)

    rows: list[dict[str, Any]] = [
        {"of": "atr", "eps": a.cell.attack.eps, "first": name(a), "second": name(b), **a.atr.minus(b.atr)}
        for a, b in combinations(attacks, 2)
        if a.cell.attack.eps == b.cell.attack.eps and not a.cell.attack.is_control
    ]
    rows += [
        {"of": "asr", "eps": result.cell.attack.eps, "attack": name(result), "first": a, "second": b}
        | result.asr[a].minus(result.asr[b])
        for result in real
        for a, b in combinations([target for target in result.asr if target not in result.white_box], 2)
    ]
    return [row for row in rows if row["difference"] is not None]


def against_supplied(
    supplied: Sequence[tuple[CellRecord, dict[str, Estimate]]], ours: Sequence[CellResult]
) -> list[dict[str, Any]]:
    """Paired differences in each target's ASR, between another tool's images and each of our attacks at their ε."""
    return [
        {"of": "asr", "eps": record.eps, "target": target, "first": record.name, "second": result.cell.label}
        | asr[target].minus(rate)
        for record, asr in supplied
        for result in ours
        for target, rate in result.asr.items()
        if result.cell.attack.eps == record.eps and rate.value is not None
    ]
