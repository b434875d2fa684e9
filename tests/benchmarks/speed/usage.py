"""What processes use, and how fast the machine is just now."""

import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

_SPIN = """
import time
count, end = 0, time.perf_counter() + 1
while time.perf_counter() < end:
    count += len({str(each): each for each in range(1000)})
print(count / 1e6)
"""


class CpuMeter:
    """`pids` are lists of processes by name. Their descendants count too, living or not."""

    def __init__(self, pids):
        self._pids = pids
        self._before = _totals(pids, _cpu_seconds)

    def seconds(self):
        return {name: now - self._before[name] for name, now in _totals(self._pids, _cpu_seconds).items()}


def megabytes(pids):
    """Without mapped files, such as SQLite's, which the kernel takes back at need. It needs Linux."""
    return _totals(pids, _own_megabytes)


def peak_megabytes(pids):
    """The most that any one of them has ever had in memory. It needs Linux."""
    family = [each for pid in pids for each in (psutil.Process(pid), *psutil.Process(pid).children(True))]
    states = (Path(f"/proc/{each.pid}/status").read_text() for each in family)
    return max(int(re.search(r"VmHWM:\s*(\d+)", state)[1]) for state in states) * 1024 / 1e6


def calibrate():
    """Millions of loops a second of plain Python: in one process, then in each of two at once."""

    def spin(count):
        spinning = [
            subprocess.Popen([sys.executable, "-c", _SPIN], stdout=subprocess.PIPE) for _ in range(count)
        ]
        return [round(float(each.communicate()[0]), 2) for each in spinning]

    return {"alone": spin(1)[0], "together": spin(2)}


def _own_megabytes(process):
    memory = process.memory_info()
    return (memory.rss - memory.shared) / 1e6


def _cpu_seconds(process):
    return sum(process.cpu_times()[:4])


def _totals(pids, reading):
    totals = dict.fromkeys(pids, 0)
    for name, group in pids.items():
        for parent in map(psutil.Process, group):
            for process in (parent, *parent.children(recursive=True)):
                with suppress(psutil.NoSuchProcess):
                    totals[name] += reading(process)
    return totals
