"""Fetching Ultralytics' published weights, only when asked for by name."""

import http.client
import tempfile
import urllib.request
from pathlib import Path

from advyolo.core import limits
from advyolo.core.errors import InputError, first_line, require, unknown
from advyolo.core.files import cache_folder, write
from advyolo.core.progress import log
from advyolo.networks import checkpoints, upstream

URL = "https://github.com/ultralytics/assets/releases/download/v8.4.0"
MAX_BYTES = 512 << 20  # the largest is under 200 MB
_TIMEOUT = 60  # seconds without an answer
_NOT_DETECTORS = ("-cls", "-sem", "-depth", "-world", "yoloe", "yolo_nas")
_FILES = sorted(
    name
    for name in upstream.GITHUB_ASSETS_NAMES
    if name.startswith(("yolo", "rtdetr")) and name.endswith(".pt") and not any(part in name for part in _NOT_DETECTORS)
)


def is_published(name: str) -> bool:
    """Tell whether this is the bare name of one of Ultralytics' detectors, with or without `.pt`."""
    return _file_name(name) in _FILES


def fetch(name: str) -> Path:
    """Return the cached file of these weights, and download it if need be. Only a whole file that loads is cached."""
    if not is_published(name):
        raise unknown("published weights", name, _FILES)
    path = cache_folder() / "published" / _file_name(name)
    url = f"{URL}/{_file_name(name)}"
    if not path.exists():
        log.info("downloading %s (AGPL-3.0) to %s", url, path.parent)
        content = _download(url)
        with tempfile.TemporaryDirectory(prefix="advyolo-") as folder:
            trial = Path(folder, path.name)
            write(trial, content)
            try:
                checkpoints.load(trial)
            except InputError as error:
                raise InputError(str(error).replace(str(trial), url)) from error
        write(path, content)
    return path


def _file_name(name: str) -> str:
    return f"{name.lower().removesuffix('.pt')}.pt"


def _download(url: str) -> bytes:
    """Return what the address holds, unless it is too large or breaks off."""
    try:
        with urllib.request.build_opener().open(url, timeout=_TIMEOUT) as response:
            limits.check(url, response.length or 0, MAX_BYTES, "bytes")
            content = response.read(MAX_BYTES + 1)
            still_expected = response.length
            require(not still_expected, f"{url}: the download broke off; try again")
    except (OSError, http.client.HTTPException) as error:
        raise InputError(f"{url}: could not be fetched ({first_line(error)}); give its file instead") from error
    limits.check(url, len(content), MAX_BYTES, "bytes")
    return content
