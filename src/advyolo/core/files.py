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

PARTIAL = ".advyolo-partial"


def cache_folder() -> Path:
    return Path(os.environ.get("ADVYOLO_CACHE") or platformdirs.user_cache_dir("advyolo"))


@contextmanager
def private_settings(**environment: str) -> Iterator[None]:
    """While libraries are imported, point what they would write in the home folder at our cache."""
    saved = dict(os.environ)
    folder = cache_folder() / "settings"
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:  # a read-only home is no reason to refuse an audit
        folder = Path(tempfile.mkdtemp(prefix="advyolo-"))
    os.environ.update({"MPLCONFIGDIR": str(folder), **saved, "YOLO_CONFIG_DIR": str(folder), **environment})
    try:
        yield
    finally:
        for name in os.environ.keys() - saved.keys():
            del os.environ[name]
        os.environ.update(saved)


def existing(path: PathLike) -> Path:
    found = Path(expand_home(path))
    if not found.exists():
        raise InputError(f"{found}: no such file or folder")
    return found


def beside(folder: Path, written: str) -> Path:
    """A path as a file in `folder` states it, with either kind of slash. One with a drive letter is never relative."""
    path = Path(written.replace("\\", "/")).expanduser()
    return path if PureWindowsPath(written).drive else folder / path


def write(path: Path, content: str | bytes | memoryview) -> None:
    """The one way to write a file: it appears whole and on disk, or not at all. An equal file is left alone."""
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
    write(path, json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


@contextmanager
def exclusive(lock: Path, guarded: Path, waiting: Callable[[], None] | None = None) -> Iterator[None]:
    """With `waiting`, which is called now and then and may raise, another holder is waited for."""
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
    """SHA-256 of a file, or of all the files directly in a folder."""
    if path.is_dir():
        return digest({child.name: file_digest(child) for child in path.iterdir() if child.is_file()})
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest(value: Any) -> str:
    """SHA-256 of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
