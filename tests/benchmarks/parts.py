"""The command line of a benchmark whose parts each run on one broker."""

import argparse
import signal
import sys

from streams.runtime.kafka.admin import PARTITIONS_DEFAULT
from tests.benchmarks.measuring import machine
from tests.benchmarks.speed.brokers import one_broker

_COMMON = {
    "rounds": (3, "of each flow"),
    "seconds": (6.0, "of a round"),
    "partitions": (PARTITIONS_DEFAULT, "of each topic"),
}


def run_part(name, description, parts, **numbers):
    """Each of `numbers` is an option's default and its help."""
    parser = argparse.ArgumentParser(f"python -m tests.benchmarks.{name}", description=description)
    parser.add_argument("part", choices=parts)
    for option, (default, meaning) in (numbers := numbers | _COMMON).items():
        parser.add_argument(f"--{option}", type=type(default), default=default, help=f"{meaning} ({default})")
    parser.add_argument("--kafka", metavar="ADDRESS", help="use a broker that is running, and perhaps warm")
    options = parser.parse_args()
    if min(getattr(options, each) for each in numbers) <= 0:
        parser.error("every number must be above 0")
    sys.stdout.reconfigure(line_buffering=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    print(machine())
    with one_broker(options.kafka) as broker:
        parts[options.part](broker, options)
