"""What the benchmarks share: an installation as users would run it, and readings of time and memory."""

import os
import platform
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from streams.runtime.kafka.broker import LocalBroker, free_port

# Bytecode is cached, as it is after any install.
ENVIRONMENT = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}


def machine():
    python, load = platform.python_version(), os.getloadavg()[0]
    return f"{os.cpu_count()} cores, {platform.machine()}, Python {python}, load {load:.1f}"


@contextmanager
def scratch_broker():
    with ExitStack() as stack:
        directory = Path(stack.enter_context(TemporaryDirectory()))
        yield stack.enter_context(LocalBroker(directory / "kafka", free_port())), directory


def measured(command):
    """Runs it to its end. Gives the seconds that it took, its peak memory in MB, and its output."""
    began = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), env=ENVIRONMENT, stdout=subprocess.PIPE)
    with process.stdout:
        output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{command} failed:\n{output[-2000:].decode()}")
    return time.perf_counter() - began, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3), output


def verdict(is_met):
    return "met" if is_met else "MISSED"
