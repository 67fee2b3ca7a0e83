"""Settings for processes that are Layerscope's own. A program that imports it keeps its own."""

import ctypes
import gc
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def tune_process() -> None:
    # Importing the model libraries makes millions of objects and no garbage.
    gc.set_threshold(200_000)
    if platform.libc_ver()[0] == "glibc":
        # By default each activation goes back to the system, and is faulted in again page by page.
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 32 * 2**20)
        libc.mallopt(M_TRIM_THRESHOLD, 256 * 2**20)
