import platform
import subprocess
import sys

import pytest

SECOND_ALLOCATION = """
import resource, sys
from guidecap.training.launch.allocator import keep_freed_memory

if sys.argv[1] == "keep":
    keep_freed_memory()
bytearray(2**26)
before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
bytearray(2**26)
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="tunes glibc")
def test_freed_memory_is_used_again_without_page_faults():
    kept, returned = (
        int(subprocess.check_output([sys.executable, "-c", SECOND_ALLOCATION, mode]))
        for mode in ("keep", "no")
    )
    assert kept < returned / 10
