"""Runs as many seeds as you like: `python -m tests.simulation FIRST COUNT`."""

import logging
import sys
import traceback
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.simulation.promises import check_promises
from tests.simulation.world import World

first, count = map(int, sys.argv[1:])
logging.disable(logging.WARNING)
failed = []
for seed in range(first, first + count):
    with TemporaryDirectory() as directory, World(seed, Path(directory)) as world:
        try:
            world.play()
            check_promises(world)
        except Exception:
            failed.append(seed)
            print(f"Seed {seed} fails:", traceback.format_exc(limit=-1)[-1000:], flush=True)
print(f"{count - len(failed)} passed, {len(failed)} failed", *failed)
sys.exit(bool(failed))
