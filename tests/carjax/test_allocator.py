import os
import platform
import subprocess
import sys

import pytest

PROGRAM = """
import os, sys
from carjax.allocator import prepare_process
prepare_process()
print(os.environ["GLIBC_TUNABLES"], sys.argv[1])
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc has these settings")
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", "glibc.malloc.hugetlb=1"),
        ("glibc.malloc.arena_max=2", "glibc.malloc.arena_max=2:glibc.malloc.hugetlb=1"),
        ("glibc.malloc.hugetlb=0", "glibc.malloc.hugetlb=0"),
    ],
)
def test_a_command_restarts_with_its_arguments_and_the_users_choices(pytestconfig, before, after):
    command, environment = [sys.executable, "-c", PROGRAM, "a b"], os.environ | {"GLIBC_TUNABLES": before}
    output = subprocess.check_output(command, cwd=pytestconfig.rootpath, env=environment, text=True)
    assert output == f"{after} a b\n"
