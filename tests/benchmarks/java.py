"""What a Java task costs beside the same task in Python: `python -m tests.benchmarks.java`.

Each task renders a template, and reads a stored file and writes another. No engine is involved.
"""

import statistics
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from streams.tasks.java.folder import use_plugin_folder
from streams.tasks.java.jvm import running_jvms
from streams.tasks.testing import PluginRunner
from tests.benchmarks.measuring import machine, verdict
from tests.support.java import new_plugin_folder, with_java

TYPE = "io.kestra.plugin.core.storage.Concat"
TASKS, WARM_UP = 10_000, 1000
ADDED_MS_MAX, MEGABYTES_MAX = 20, 500


def run(runner, count):
    """Returns each task's milliseconds, and the JVM's largest size in MB."""
    times, largest = [], 0
    for number in range(count):
        began = time.perf_counter()
        runner.outputs(TYPE, files=["{{ inputs.file }}"], separator="\n")
        times.append((time.perf_counter() - began) * 1000)
        runner.logs.clear()
        if number % 100 == 99:
            largest = max(largest, sum(each.memory_info().rss for each in jvms()) / 1e6)
    return times, largest


def jvms():
    return [psutil.Process(each.process.pid) for each in running_jvms()]


def cpu_seconds():
    return time.process_time() + sum(sum(each.cpu_times()[:2]) for each in jvms())


def measure(name, runner):
    """Prints one language's figures, and returns its median and its JVM's size."""
    before = cpu_seconds()
    [first], _ = run(runner, 1)
    print(f"{name}: the first task takes {first:,.0f} ms, and {cpu_seconds() - before:.1f} s of CPU")
    for count in (WARM_UP, TASKS):
        before = cpu_seconds()
        times, largest = run(runner, count)
        cpu, median = (cpu_seconds() - before) * 1000 / count, statistics.median(times)
        slow = statistics.quantiles(times, n=100)[98]
        print(f"  the next {count:,}: median {median:.1f} ms, p99 {slow:.1f} ms, {cpu:.1f} ms of CPU each")
    return median, largest


def main():
    print(machine())
    with TemporaryDirectory() as top, with_java():
        folder, runner = new_plugin_folder(Path(top, "plugins")), PluginRunner(Path(top))
        runner.variables["inputs"] = {"file": runner.store("one line")}
        in_python, _ = measure("Python", runner)
        folder.preferences.write_text(TYPE)
        use_plugin_folder(folder.path)
        in_java, largest = measure("Java", runner)
    added = in_java - in_python
    print(f"Java adds {added:.1f} ms, against a target of {ADDED_MS_MAX}: {verdict(added < ADDED_MS_MAX)}")
    print(f"The JVM reaches {largest:.0f} MB, against {MEGABYTES_MAX}: {verdict(largest < MEGABYTES_MAX)}")


if __name__ == "__main__":
    main()
