"""Checks state changes as an outside reader would: from their JSON alone."""

import json
from collections import defaultdict

from tests.support.waiting import read_all


def read_chains(log):
    """Each execution's state changes, in the order of its partition."""
    chains = defaultdict(list)
    for record in read_all(log, "execution-state-change"):
        chains[record.key.decode()].append(json.loads(record.value))
    return chains


def check_chain(chain):
    """Each change is there once, follows from the one before, and each epoch ends exactly once."""
    shown = chain[0]["execution"]["id"], [(each["newState"], each["over"], each["epoch"]) for each in chain]
    assert [each["number"] for each in chain] == list(range(1, len(chain) + 1)), shown
    assert [each["oldState"] for each in chain] == [None, *(each["newState"] for each in chain[:-1])], shown
    assert all((each["oldState"] == each["newState"]) == each["over"] for each in chain), shown
    assert [each["epoch"] for each in chain if each["over"]] == list(range(chain[-1]["epoch"] + 1)), shown
