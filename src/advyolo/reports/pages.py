"""Self-contained HTML pages, from the templates beside this file."""

from pathlib import Path
from typing import Any

import jinja2

from advyolo.core.files import write

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("advyolo.reports"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render_page(template: str, **content: Any) -> str:
    """Fill a template with the content, in which all text is escaped."""
    return _TEMPLATES.get_template(f"{template}.html").render(content)


def write_page(path: Path, template: str, **content: Any) -> None:
    """Fill a template with the content, and write the page to a file."""
    write(path, render_page(template, **content))
