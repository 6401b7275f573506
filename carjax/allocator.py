"""Huge pages for XLA's temporaries.

On a CPU, every step maps its temporary memory afresh, and with ordinary pages the faults are a large part of
the step. glibc asks for huge pages only if it is told to when the process starts.
"""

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


def restart_with_huge_pages() -> None:
    """Replaces this process by the same command, once. Only a command's entry point may call it."""
    if variables := huge_page_variables():
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | variables)
