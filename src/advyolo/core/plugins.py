"""Loading and calling a user's own code: a detector, an attack, a condition or a defence.

Only an argument may name such code, never a file's content.
"""

import pkgutil
import re
import runpy
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, redirect_stdout
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import numpy as np

from advyolo.core.boxes import Array
from advyolo.core.errors import InputError, first_line, require, unknown
from advyolo.core.files import existing

_IN_FILE = re.compile(r"(.+\.py):(\w+)")
_IN_MODULE = re.compile(r"[\w.]+:[^\W\d][\w.]*")
_one_at_a_time = threading.RLock()  # users' code need not be thread-safe, and may call advyolo itself


def names_code(given: object) -> bool:
    """Say whether an argument has the form `FILE.py:NAME`. A `Path` never has, so what a file lists cannot run."""
    return isinstance(given, str) and _IN_FILE.fullmatch(given) is not None


def resolved(kind: str, given: Any, ours: Collection[str]) -> Any:
    """Load what `FILE.py:NAME`, `module:name` or an entry point in the group `advyolo.KINDs` names.

    Anything else, such as an object or one of the names in `ours`, is returned as it is.
    """
    if not isinstance(given, str) or given.strip().lower().partition(":")[0] in ours:
        return given
    if names_code(given):
        return load_from_file(kind, given)
    with _users_code(f"{kind} {given}: could not be loaded"):
        if _IN_MODULE.fullmatch(given):
            with _importing_from(Path.cwd()):
                return pkgutil.resolve_name(given)
        return next((point.load() for point in entry_points(group=f"advyolo.{kind}s", name=given)), given)


def load_from_file(kind: str, given: str) -> Any:
    """Run the file of `FILE.py:NAME`, which may import its siblings, and return what it calls NAME."""
    file, _, name = given.rpartition(":")
    path = existing(file).absolute()
    with _users_code(f"{kind} {given}: could not be loaded"), _importing_from(path.parent):
        defined = runpy.run_path(str(path))
    if name not in defined:
        public = [each for each in defined if not each.startswith("_")]
        raise InputError(f"{kind} {given}: could not be loaded: {unknown('name', name, public)}")
    return defined[name]


def call_users_code(function: Callable[[Array], Any], pixels: Array, what: str) -> Any:
    """Call a user's function on a copy of an image. `what` names it in the error, if it raises one."""
    with _one_at_a_time, _users_code(f"{what} raised an error"):
        return function(pixels.copy())


def own_filter(function: Callable[[Array], Any], pixels: Array, what: str) -> Array:
    """Call a user's function from an image to an image, and check its result."""
    result = call_users_code(function, pixels, what)
    fits = isinstance(result, np.ndarray) and (result.shape, result.dtype) == (pixels.shape, pixels.dtype)
    require(fits, f"{what} should return an RGB image of uint8, of the size that it was given")
    return result


@contextmanager
def _users_code(failure: str) -> Iterator[None]:
    """Keep what a block prints out of our own output, and word any error as the user's to mend."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:  # users' code may raise anything, and a script may exit
        raise InputError(f"{failure} ({type(error).__name__}: {first_line(error)})") from error


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Search a folder first for imports, as Python does for a script.

    Afterwards it is searched last, for the imports that the user's functions make when they are called.
    """
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        if str(folder) not in sys.path:
            sys.path.append(str(folder))
