"""Compares Headrace with Kestra on random templates.

    python -m tests.system.comparison.templates --count 20000 --seed 1 --dialect 2.0

Two answers agree if both are the same text or both are errors. A difference is narrowed to the smallest part
of its template that differs, and must be of a kind that docs/reference/templates.md lists, or the exit
status is 1.
"""

import argparse
import sys
from collections import Counter

from streams.pebble import DIALECTS, TemplateError, render
from tests.pebble.hosts import WorkerHost
from tests.support.oracle import Oracle
from tests.system.comparison.templates_differences import KINDS, Difference
from tests.system.comparison.templates_generator import VARIABLES, Generator


def answers(oracle, template):
    theirs = oracle.ask(eval=template, vars=VARIABLES)
    try:
        ours, our_error = render(template, VARIABLES, WorkerHost(dialect=oracle.dialect)), ""
    except TemplateError as error:
        ours, our_error = None, str(error)
    return Difference(template, ours, our_error, theirs.get("result"), theirs.get("error", ""))


def compare(oracle, count, seed):
    generator = Generator(seed, oracle.dialect)
    tally = Counter()
    for _ in range(count):
        whole = answers(oracle, generator.template())
        if whole.ours == whole.theirs:
            tally["same error" if whole.ours is None else "same text"] += 1
            continue
        parts = (answers(oracle, part) for part in generator.parts)
        smallest = next((part for part in parts if part.ours != part.theirs), whole)
        kind = next((kind for kind, applies in KINDS.items() if applies(smallest)), "UNEXPLAINED")
        tally[kind] += 1
        if kind == "UNEXPLAINED":
            print(smallest)
    return tally


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--count", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--dialect", choices=DIALECTS, default="1.3")
    options = parser.parse_args()
    with Oracle(options.dialect) as oracle:
        tally = compare(oracle, options.count, options.seed)
    for kind, count in tally.most_common():
        print(f"{count:7,}  {kind}")
    sys.exit(1 if tally["UNEXPLAINED"] else 0)


if __name__ == "__main__":
    main()
