"""This process: its settings, and its place among others."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager


def tune_process() -> None:
    """These cannot be undone, so only a process of our own takes them."""
    # oneDNN keeps 1,024 compiled kernels, which a few image shapes fill; compiling a shape's again costs a whole step.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "8192")
    os.environ.setdefault("PILLOW_BLOCK_SIZE", "1024m")  # a scene in one block goes back to the system when closed
    if platform.libc_ver()[0] == "glibc":  # which would hand activations back, only to fault them in on the next step
        trim_threshold = -1
        top_pad = -2
        mmap_threshold = -3
        for option, size in ((mmap_threshold, 1 << 28), (trim_threshold, 1 << 30), (top_pad, 1 << 26)):
            ctypes.CDLL(None).mallopt(option, size)


def is_leader() -> bool:
    """Under torchrun, only the first process writes and reports."""
    return os.environ.get("RANK", "0") == "0" or "LOCAL_RANK" not in os.environ


@contextmanager
def alone() -> Iterator[None]:
    """Once torchrun's other processes have left, training must not wait for them."""
    rank = os.environ.pop("LOCAL_RANK", None)
    try:
        yield
    finally:
        os.environ.update({"LOCAL_RANK": rank} if rank else {})
