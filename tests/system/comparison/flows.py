"""Compares Headrace with Kestra on random nested flows.

    python -m tests.system.comparison.flows --count 500 --seed 1 --dialect 2.0

They agree if every execution has the same state, outputs, labels and task runs. A difference must be of a
known kind, or the exit status is 1. Kestra's answers are kept in the user's cache, so a second run is quick.
"""

import argparse
import os
import random
import sys
from collections import defaultdict

from streams.pebble import DIALECTS
from tests.system.comparison.flows_differences import KINDS, UNEXPLAINED, Difference
from tests.system.comparison.flows_kestra import BATCH_MAX, Kestra
from tests.system.comparison.flows_outcomes import outcomes, run_here, tasks_of
from tests.system.comparison.flows_shrinking import size, smaller, without
from tests.system.comparison.random_flows import random_flows

SHRINK_BATCHES_MAX = 12


def differences(kestra, cases):
    for flows, answer in zip(cases, kestra.answers(cases), strict=True):
        ours, theirs = (
            outcomes(flows, run_here(flows, kestra.dialect)),
            outcomes(flows, answer.get("executions", ())),
        )
        if ours != theirs:
            yield Difference(flows, ours, theirs, answer.get("error", ""), kestra.dialect)


def shrink(kestra, found):
    """To a smaller difference of the same kind, within a number of batches, since each takes seconds."""
    ran = {run.task for each in (*found.ours, *found.theirs) for run in each.runs}
    idle = {task["id"] for task in tasks_of(found.flows) if not task.get("disabled")} - ran
    candidates = smaller(found.flows, [without(found.flows, idle)])
    for _ in range(SHRINK_BATCHES_MAX):
        batch, candidates = candidates[:BATCH_MAX], candidates[BATCH_MAX:]
        alike = (each for each in differences(kestra, batch) if each.kind == found.kind)
        if better := next((each for each in alike if each.their_error == found.their_error), None):
            found, candidates = better, smaller(better.flows)
    return found


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--count", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--racy", action="store_true", help="also flows whose outcome depends on timing")
    parser.add_argument(
        "--shrink", type=int, default=3, metavar="N", help="how many unexplained differences to narrow down"
    )
    parser.add_argument("--dialect", choices=DIALECTS, default="1.3")
    options = parser.parse_args()
    os.nice(10)
    chances = (random.Random(f"{options.seed}/{number}") for number in range(options.count))
    cases = [random_flows(chance, "flow", racy=options.racy, dialect=options.dialect) for chance in chances]
    by_kind = defaultdict(list)
    with Kestra(options.dialect) as kestra:
        for found in sorted(differences(kestra, cases), key=lambda found: size(found.flows)):
            by_kind[found.kind].append(found)
        for kind in filter(by_kind.__contains__, KINDS):
            print(f"# {kind}: {KINDS[kind].reason}\n{by_kind[kind][0]}\n")
        for rank, found in enumerate(by_kind.get(UNEXPLAINED, ())):
            print(f"# {UNEXPLAINED}\n{shrink(kestra, found) if rank < options.shrink else found}\n")
    print(f"{options.count - sum(map(len, by_kind.values())):7,}  the same")
    for kind in sorted(by_kind, key=lambda kind: -len(by_kind[kind])):
        print(f"{len(by_kind[kind]):7,}  {kind}")
    sys.exit(1 if UNEXPLAINED in by_kind else 0)


if __name__ == "__main__":
    main()
