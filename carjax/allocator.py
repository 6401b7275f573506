"""Memory settings for a command's process, chiefly huge pages for XLA's temporaries.

On a CPU, every step maps its temporary memory afresh, and with ordinary pages the faults are a large part of
the step. glibc asks for huge pages only if it is told to when the process starts.
"""

import atexit
import gc
import os
import platform
import sys

_HUGE_PAGES = "glibc.malloc.hugetlb"


def huge_page_variables() -> dict[str, str]:
    """What to add to a new process's environment. Nothing, if the user has chosen already."""
    tunables = os.environ.get("GLIBC_TUNABLES", "")
    if _HUGE_PAGES in tunables or platform.libc_ver()[0] != "glibc":
        return {}
    return {"GLIBC_TUNABLES": ":".join(filter(None, [tunables, f"{_HUGE_PAGES}=1"]))}


def prepare_process() -> None:
    """Restarts this process once, with huge pages. Only a command's entry point may call it."""
    # Importing and tracing make millions of lasting objects, which Python would search again and again.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)  # Nor need it search them at the end.
    if variables := huge_page_variables():
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | variables)
