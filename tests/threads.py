"""A process group's threads may abort a process if they are there when it exits."""

import atexit
import os
import sys
from pathlib import Path


def fail_if_gloo_outlives_us():
    """Call it first, since exit handlers run last to first. Only Linux lists threads there."""

    def check():
        names = [path.read_text() for path in Path("/proc/self/task").glob("*/comm")]
        if left := [name for name in names if "gloo" in name]:
            print(f"threads are left at exit: {left}", file=sys.stderr, flush=True)
            # An exception in an exit handler would leave the status at 0.
            os._exit(1)

    atexit.register(check)
