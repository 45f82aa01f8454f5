"""Lets OpenCV load on a Linux server that lacks the libraries of a desktop.

Ultralytics requires `opencv-python`, which links to OpenGL, GLib and X11 for its windows, and fails to import without
them. The headless build cannot be installed beside it, since both own the folder `cv2`. So, just before the first
`import cv2`, this module loads an empty library in the place of each one that is missing. Everything but windows then
works. Where nothing is missing, it changes nothing.

`advyolo_headless.pth` calls `install` when Python starts, so this file imports nothing until OpenCV is asked for.
"""

import sys

# The libraries that OpenCV may go without, and the functions of each that must exist before any is called.
DESKTOP_LIBRARIES = {
    "libGL.so.1": (),
    "libglib-2.0.so.0": (),
    "libgthread-2.0.so.0": (),
    "libxcb.so.1": (
        "xcb_send_request",
        "xcb_send_request_with_fds",
        "xcb_send_fd",
        "xcb_wait_for_reply",
        "xcb_get_reply_fds",
    ),
}


def install() -> None:
    """Arrange for `load_without_desktop` to run before OpenCV is first imported."""
    if sys.platform == "linux":
        sys.meta_path.insert(0, _BeforeOpenCV())


class _BeforeOpenCV:
    """An import hook that finds no module itself."""

    def __init__(self) -> None:
        self._has_run = False

    def find_spec(self, name: str, *_: object) -> None:
        """Load OpenCV's compiled module when its package is first looked for. Python then imports it as usual."""
        if name != "cv2" or self._has_run:
            return
        self._has_run = True
        from importlib.machinery import PathFinder
        from pathlib import Path

        spec = PathFinder.find_spec(name)
        if spec and spec.origin:
            for binary in Path(spec.origin).parent.glob("cv2.*.so"):
                load_without_desktop(str(binary))


def load_without_desktop(binary: str) -> None:
    """Load a shared library, with an empty stand-in for each desktop library that it needs and the machine lacks.

    Any other failure is left for the import to report.
    """
    import ctypes
    import os

    loader = ctypes.CDLL(None)  # `ctypes.CDLL(binary)` would insist on finding every function at once
    loader.dlopen.restype = ctypes.c_void_p
    loader.dlerror.restype = ctypes.c_char_p
    untried = dict(DESKTOP_LIBRARIES)
    while not loader.dlopen(os.fsencode(binary), os.RTLD_LAZY):
        missing = os.fsdecode(loader.dlerror()).partition(":")[0]
        if missing not in untried:
            return
        # A file in memory needs no folder that may be written and run. It stays open, so that its path stays its own.
        file = os.memfd_create(missing)
        os.write(file, empty_library(missing, untried.pop(missing)))
        loader.dlopen(f"/proc/self/fd/{file}".encode(), os.RTLD_LAZY)


def empty_library(name: str, functions: tuple[str, ...]) -> bytes:
    """Build a 64-bit ELF library that answers to `name`, and defines these functions without any code."""
    from itertools import accumulate
    from pathlib import Path
    from struct import pack

    with Path("/proc/self/exe").open("rb") as python:
        own_header = python.read(52)
    identification = own_header[:16]
    machine = own_header[18:20]
    flags = own_header[48:52]

    texts = [b"\0", *(f"{text}\0".encode() for text in (name, *functions))]
    name_at, *functions_at, _ = accumulate(map(len, texts))
    strings = b"".join(texts)
    global_function = 0x12
    symbols = bytes(24) + b"".join(pack("=IBBHQQ", at, global_function, 0, 1, 1, 0) for at in functions_at)
    # One bucket, which starts at the last symbol. Each symbol leads to the one before it.
    count = len(functions)
    hash_table = pack(f"={count + 4}I", 1, count + 1, count, 0, *range(count))

    # The file is a header of 64 bytes, three segments' headers of 56, and then these parts in turn.
    dynamic_size = 7 * 16
    sizes = 64 + 3 * 56, dynamic_size, len(symbols), len(hash_table), len(strings)
    dynamic_at, symbols_at, hash_table_at, strings_at, size = accumulate(sizes)
    dynamic = [
        pack("=QQ", 14, name_at),  # DT_SONAME
        pack("=QQ", 4, hash_table_at),  # DT_HASH
        pack("=QQ", 5, strings_at),  # DT_STRTAB
        pack("=QQ", 6, symbols_at),  # DT_SYMTAB
        pack("=QQ", 10, len(strings)),  # DT_STRSZ
        pack("=QQ", 11, 24),  # DT_SYMENT
        pack("=QQ", 0, 0),  # DT_NULL
    ]
    read_write = 6
    segments = [
        pack("=II6Q", 1, read_write, 0, 0, 0, size, size, 0x10000),  # PT_LOAD, the whole file
        pack("=II6Q", 2, read_write, dynamic_at, dynamic_at, dynamic_at, dynamic_size, dynamic_size, 8),  # PT_DYNAMIC
        pack("=II6Q", 0x6474E551, read_write, 0, 0, 0, 0, 0, 16),  # PT_GNU_STACK, so that stacks stay unexecutable
    ]
    shared_object = 3
    header = pack("=16sH2sI3Q4s6H", identification, shared_object, machine, 1, 0, 64, 0, flags, 64, 56, 3, 0, 0, 0)
    return b"".join([header, *segments, *dynamic, symbols, hash_table, strings])
