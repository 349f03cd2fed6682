"""Times the `reid-layers` command."""

import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

COMMAND = """
import sys
from reid_layers.cli.main import main
main(sys.argv[1:], standalone_mode=False)
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


class Cost(NamedTuple):
    seconds: float
    gigabytes: float


def run_command(*words: object) -> Cost:
    """Runs a command in a new process, start-up included."""
    start = time.perf_counter()
    call = [sys.executable, "-c", COMMAND, *map(str, words)]
    said = subprocess.check_output(call, cwd=Path(__file__).parents[1])
    return Cost(time.perf_counter() - start, int(said.split()[-1]) * 1024 / 1e9)
