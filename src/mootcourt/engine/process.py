"""Settings of a whole process. They are for the command line and its workers, never for a caller's own."""

import atexit
import ctypes
import gc
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def tune_process() -> None:
    # Torch's modules live to the end. Searching them for garbage, as they load and at exit, takes half a second.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    # glibc would return each large tensor to the kernel, only to fault its pages in again for the next batch.
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        libc.mallopt(_M_TRIM_THRESHOLD, 512 * 2**20)
