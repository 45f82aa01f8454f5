"""The page that sets two audits side by side."""

from pathlib import Path

from advyolo.reports.pages import write_page
from advyolo.results.comparison import Comparison


def write_comparison_page(path: Path, comparison: Comparison) -> None:
    """Write a comparison as one page: its gate first, if it has one, and then its tables."""
    write_page(path, "comparison", comparison=comparison, gate=list(comparison.gate_lines()))
