"""This process: its settings, and its place among others."""

import ctypes
import os
import platform
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

# The numbers of glibc's settings, from malloc.h.
_M_TRIM_THRESHOLD = -1
_M_TOP_PAD = -2
_M_MMAP_THRESHOLD = -3
_MEBIBYTE = 1 << 20


def tune_process() -> None:
    """Tune the allocator and the libraries' caches for speed.

    This cannot be undone, so it is for processes of our own, never for a caller's.
    """
    # oneDNN keeps 1,024 compiled kernels, which a few image shapes fill; compiling a shape's again costs a whole step.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "8192")
    os.environ.setdefault("PILLOW_BLOCK_SIZE", "1024m")  # a scene in one block goes back to the system when closed
    if platform.libc_ver()[0] == "glibc":
        # It would hand the activations' memory back to the system, only to fault it in again on the next step.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 256 * _MEBIBYTE)
        mallopt(_M_TRIM_THRESHOLD, 1024 * _MEBIBYTE)
        mallopt(_M_TOP_PAD, 64 * _MEBIBYTE)


@contextmanager
def with_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables within the block, and afterwards restore the whole environment."""
    saved = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - saved.keys():
            del os.environ[name]
        os.environ.update(saved)


def is_leader() -> bool:
    """Say whether this process writes and reports. Under torchrun, only the first one does."""
    return os.environ.get("RANK", "0") == "0" or "LOCAL_RANK" not in os.environ


@contextmanager
def alone() -> Iterator[None]:
    """Act as the only process within the block, since torchrun's others have left and must not be waited for."""
    rank = os.environ.pop("LOCAL_RANK", None)
    try:
        yield
    finally:
        if rank:
            os.environ["LOCAL_RANK"] = rank
