"""Paths as users give them. This module is quick to import, since `--help` needs it."""

import os
from pathlib import Path

PathLike = str | os.PathLike[str]


def expand_home(path: PathLike) -> str | Path:
    """Replace a leading `~` with the home folder.

    Text stays text, since only text may also be a name, such as `nwpu` or `hf:timm/resnet18`.
    """
    expanded = os.path.expanduser(path)  # noqa: PTH111 (Path would drop the "./" that tells a file from a name)
    return expanded if isinstance(path, str) else Path(expanded)
