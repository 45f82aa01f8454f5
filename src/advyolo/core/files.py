"""Whole writes, locks, content hashes and the cache folder."""

import hashlib
import json
import os
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import Any

import platformdirs
from filelock import FileLock, Timeout

from advyolo.core.errors import InputError
from advyolo.core.paths import PathLike, expand_home
from advyolo.core.process import with_environment

PARTIAL = ".advyolo-partial"  # the suffix of a file that is still being written


def cache_folder() -> Path:
    """Find the folder for downloads and trained sources: `ADVYOLO_CACHE`, or else the user's cache folder."""
    return Path(expand_home(os.environ.get("ADVYOLO_CACHE") or platformdirs.user_cache_dir("advyolo")))


@contextmanager
def private_settings(**environment: str) -> Iterator[None]:
    """Point the settings that libraries write on import at our cache, instead of at the home folder.

    `environment` holds more variables to set within the block. All are put back afterwards.
    """
    folder = cache_folder() / "settings"
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:  # a read-only home is no reason to refuse an audit
        folder = Path(tempfile.mkdtemp(prefix="advyolo-"))
    with with_environment({"MPLCONFIGDIR": str(folder), **os.environ, **environment}):
        yield


def existing(path: PathLike) -> Path:
    """Return a user's path, or raise an InputError if nothing is there."""
    found = Path(expand_home(path))
    if not found.exists():
        raise InputError(f"{found}: no such file or folder")
    return found


def resolve_from(folder: Path, written: str) -> Path:
    """Resolve a path that is written in a file in `folder`.

    It may have either kind of slash. One with a drive letter is never relative.
    """
    path = Path(expand_home(written.replace("\\", "/")))
    return path if PureWindowsPath(written).drive else folder / path


def write(path: Path, content: str | bytes | memoryview) -> None:
    """Write a file so that it appears whole and on disk, or not at all. An equal file is left alone."""
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    scratch = path.with_name(f".{uuid.uuid4().hex}{PARTIAL}")
    try:
        if path.is_file() and path.stat().st_size == len(data) and path.read_bytes() == data:
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        with scratch.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        scratch.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    """Write a value as indented JSON."""
    write(path, json_text(value))


def json_text(value: Any) -> str:
    """Return a value as indented JSON. NaN is an error, since JSON cannot hold it."""
    return json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False) + "\n"


@contextmanager
def exclusive(lock: Path, guarded: Path, waiting: Callable[[], None] | None = None) -> Iterator[None]:
    """Hold the file `lock` while the block writes to `guarded`.

    If another process holds it, raise an InputError. With `waiting`, wait instead, and call that twice a second; it may
    raise to give up.
    """
    while True:
        try:
            held = FileLock(lock).acquire(timeout=0.5 if waiting else 0)
            break
        except Timeout as error:
            if not waiting:
                raise InputError(f"{guarded}: another run is writing it now") from error
            waiting()
    with held:
        yield


def file_digest(path: Path) -> str:
    """Compute the SHA-256 of a file, or of all the files directly in a folder."""
    if path.is_dir():
        return digest({child.name: file_digest(child) for child in path.iterdir() if child.is_file()})
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest(value: Any) -> str:
    """Compute the SHA-256 of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
