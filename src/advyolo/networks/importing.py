"""Importing Ultralytics without changing the caller's process, home folder or Ultralytics.

Its import patches other libraries, probes the network and writes a settings file. Those are prevented or undone here.
Its own switches, such as those for logging and safe loading, stay as the caller's environment sets them.
"""

import functools
import importlib
import logging
import os
import shutil
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import platformdirs
import torch
from packaging.specifiers import SpecifierSet
from PIL import Image

from advyolo.core.errors import InputError, first_line
from advyolo.core.files import private_settings

SUPPORTED = ">=8.4.190,<8.5"
_REMEDY = f'run pip install "ultralytics{SUPPORTED}", or give advyolo an environment of its own'


@contextmanager
def importing_ultralytics() -> Iterator[None]:
    """Guard a block that imports from Ultralytics. A release that we cannot use is refused in one line."""
    try:
        with _other_libraries_restored(), muted(), _offline_with_copied_settings():
            _check_version(importlib.import_module("ultralytics").__version__)
            yield
    except (ImportError, AttributeError) as error:
        raise InputError(f"Ultralytics cannot be imported ({first_line(error)}); {_REMEDY}") from error


@contextmanager
def muted() -> Iterator[None]:
    """Drop what Ultralytics logs during the block, and leave its logger's level and handlers alone."""

    def drop(_: logging.LogRecord) -> bool:
        return False

    logger = logging.getLogger("ultralytics")
    logger.addFilter(drop)
    try:
        yield
    finally:
        logger.removeFilter(drop)


def _check_version(version: str) -> None:
    if not SpecifierSet(SUPPORTED).contains(version, prereleases=True):
        raise InputError(f"Ultralytics {version} is installed, which advyolo cannot use; {_REMEDY}")


@contextmanager
def _other_libraries_restored() -> Iterator[None]:
    """Undo what the import does to the functions, threads, print options and warnings of other libraries."""
    functions = torch.save, Image.open, cv2.imread, cv2.imwrite, cv2.imshow
    torch_threads = torch.get_num_threads()
    opencv_threads = cv2.getNumThreads()
    levels = {name: logging.getLogger(name).level for name in ("coremltools", "sentry_sdk")}
    torch_print_options = torch._tensor_str.printoptions()  # noqa: SLF001 (PyTorch has no public way to read them)
    try:
        with np.printoptions(), torch_print_options, warnings.catch_warnings():
            yield
    finally:
        torch.save, Image.open, cv2.imread, cv2.imwrite, cv2.imshow = functions
        torch.set_num_threads(torch_threads)
        cv2.setNumThreads(opencv_threads)
        for name, level in levels.items():
            logging.getLogger(name).setLevel(level)


@contextmanager
def _offline_with_copied_settings() -> Iterator[None]:
    """Let a first import see no network and only a copy of the user's settings, and then give it the real ones."""
    if "ultralytics" in sys.modules:
        yield
        return
    config_home = os.environ.get("YOLO_CONFIG_DIR") or platformdirs.user_config_dir(roaming=True)
    users_file = Path(config_home, "Ultralytics", "settings.json").expanduser()
    with tempfile.TemporaryDirectory(prefix="advyolo-") as scratch:
        copied_file = Path(scratch, "Ultralytics", "settings.json")
        copied_file.parent.mkdir()
        with suppress(OSError):  # the user may have none
            shutil.copyfile(users_file, copied_file)
        try:
            with private_settings(YOLO_CONFIG_DIR=scratch, YOLO_OFFLINE="1"):
                yield
        except BaseException:  # the caller's own import must then start afresh
            for name in _imported_modules():
                del sys.modules[name]
            raise
    _move_settings(copied_file, users_file)
    _probe_network_when_asked()


def _imported_modules() -> list[str]:
    return [name for name in list(sys.modules) if name.partition(".")[0] == "ultralytics"]


def _move_settings(old: Path, new: Path) -> None:
    """Make Ultralytics keep its settings in another file. Several of its modules hold the path."""
    settings = sys.modules["ultralytics"].SETTINGS
    settings.file = new
    settings.file_path = new
    settings.help_msg = settings.help_msg.replace(str(old), str(new))
    paths = {"SETTINGS_FILE": new, "USER_CONFIG_DIR": new.parent}
    for name in _imported_modules():
        constants = vars(sys.modules[name])
        constants.update({key: path for key, path in paths.items() if key in constants})


def _probe_network_when_asked() -> None:
    """Replace Ultralytics' constant `ONLINE` with a probe that runs when the caller's own use of it first needs one."""
    utils: Any = sys.modules["ultralytics.utils"]
    checks: Any = sys.modules["ultralytics.utils.checks"]
    is_online = functools.cache(utils.is_online)

    class Online:
        def __bool__(self) -> bool:
            return is_online()

    def missing_attribute(name: str) -> bool:
        if name != "ONLINE":
            raise AttributeError(f"module {utils.__name__!r} has no attribute {name!r}")
        return is_online()

    checks.ONLINE = Online()
    del utils.ONLINE
    utils.__getattr__ = missing_attribute
