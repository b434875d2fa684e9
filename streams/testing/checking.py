"""Runs a test, and compares its outcome with what it expects."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from typing import Any, NamedTuple
from uuid import uuid4

import msgspec

from streams import exact_json
from streams.engine.questions.asking import Failure
from streams.engine.records.jobs import Job
from streams.flow.loading.loader import load_flow
from streams.flow.model import Flow, Kind
from streams.flow.problems import Path, did_you_mean
from streams.storage import StorageError
from streams.testing.cases import Case, ExpectedExecution, ExpectedStart, Other
from streams.testing.differences import ABSENT, Difference, differences, path_text, show
from streams.testing.harness import Harness
from streams.testing.offline_catalog import OfflineCatalog
from streams.testing.offline_engine import ActionRefused, OfflineEngine
from streams.testing.offline_worker import Unknown, flow_of
from streams.testing.stub_patterns import best_pattern, is_pattern, stubbed_type
from streams.testing.trace import Outcome, subject_of

_STUBBED = frozenset({Kind.WORKER, Kind.EMIT, Kind.WORKING_DIRECTORY, Kind.SUBFLOW, Kind.BATCH_SUBFLOWS})
_ERRORS_SHOWN = 3


class Fault(NamedTuple):
    path: Path  # the place within the test
    text: str


def faults_of(harness: Harness, flow: Flow, case: Case) -> list[Fault]:
    """Runs the test. The list is empty if it passes."""
    if wrong_names := list(_wrong_names(harness.catalog, flow, case)):
        return wrong_names
    try:
        outcome = outcome_of(harness, flow, case, with_turns=True)
    except Unknown as unknown:
        return [Fault(("stubs",), _with_notes(unknown))]
    except ActionRefused as refusal:
        return [Fault(("actions", refusal.action), f"the action was refused: {_with_notes(refusal)}")]
    except (StorageError, msgspec.ValidationError) as error:
        return [Fault((), f"the test cannot be set up: {error}")]
    expected = _with_state(case.expect)
    expected["others"] = {
        each: _with_state(case.expect.others.get(each, ExpectedExecution())) for each in case.others
    }
    found = _unmet(expected, outcome, (), exact=expected.pop("exact", False))
    return [Fault(("expect", *each.path), _describe(each, outcome)) for each in found]


def outcome_of(harness: Harness, flow: Flow, case: Case, *, with_turns: bool = False) -> Outcome:
    """Runs the test, and returns its outcome with sealed and stored values opened."""
    engine = OfflineEngine(replace(harness, scratch=harness.scratch / uuid4().hex), flow, case)
    try:
        engine.run()
    except (Unknown, ActionRefused) as stop:
        # A failure on the way is often why the run came here, as when it reaches `errors`.
        for name, error in engine.worker.vault().reveal(_errors(engine.trace.outcome())).items():
            stop.add_note(f"  after:    {name}: {error}")
        raise
    properties = partial(_own_properties, engine, harness.catalog)
    outcome = engine.trace.outcome(properties) | (engine.turns(properties) if with_turns else {})
    opened: Outcome = engine.worker.vault().reveal(outcome, inputs_too=True)
    return opened


def declares(flow: Flow, name: str) -> bool:
    return any(f"{each.id}.".startswith(f"{name}.") for each in flow.inputs)


def _with_state(expected: ExpectedExecution) -> Outcome:
    return {"state": expected.state.value, **exact_json.to_builtins(expected)}


def _own_properties(engine: OfflineEngine, catalog: OfflineCatalog, job: Job) -> dict[str, Any]:
    """Leaves out the server's `pluginDefaults`, which are not the flow's to test and may hold passwords."""
    try:
        properties = engine.stubs.rendered(job).properties
    except Failure:
        return {}
    if not catalog.plugin_defaults:
        return properties
    flow = flow_of(job, catalog)
    bare = _without_defaults(flow.source, dialect=flow.dialect).task(job.task_id)
    own = {*bare.properties, *["timeout"] * (bare.timeout is not None)}
    return {name: value for name, value in properties.items() if name in own}


_without_defaults = cache(load_flow)


def _wrong_names(catalog: OfflineCatalog, flow: Flow, case: Case) -> Iterator[Fault]:
    """Finds names that match nothing in the flow, with which a test would pass and prove nothing."""
    starts: dict[Path, Case | Other] = {(): case, **{("others", key): it for key, it in case.others.items()}}
    for path, start in starts.items():
        for name in start.inputs or ():
            if not case.start and not declares(flow, name):
                known = [each.id for each in flow.inputs]
                yield Fault((*path, "inputs", name), _lacks("the flow", "input", name, known))
        for name in start.stubs:
            check = _pattern_error if is_pattern(name) else partial(_name_error, is_stub=True)
            if message := check(name, catalog, flow):
                yield Fault((*path, "stubs", name), message)
    expect = case.expect
    expectations: list[tuple[Path, ExpectedExecution | ExpectedStart, Flow | None]] = [
        ((), expect, flow),
        *((("others", key), each, flow) for key, each in expect.others.items()),
        *(
            (("started", n), each, catalog.names.get(each.flow))
            for n, each in enumerate(expect.started or ())
        ),
    ]
    for path, expected, owner in expectations:
        for name in expected.tasks or ():
            if owner and (message := _name_error(name, catalog, owner)):
                yield Fault(("expect", *path, "tasks", name), message)
    yield from _wrong_others_and_pools(catalog, case)


def _wrong_others_and_pools(catalog: OfflineCatalog, case: Case) -> Iterator[Fault]:
    meant: dict[Path, str | None] = {("expect", "others", name): name for name in case.expect.others}
    meant |= {("actions", number, "of"): action.of for number, action in enumerate(case.actions)}
    for path, name in meant.items():
        if name and name not in case.others:
            yield Fault(path, _lacks("the test", "other execution", name, list(case.others)))
    for name in case.pools:
        flows = list(catalog.names.values())
        pools = [
            *(flow.pool for flow in flows),
            *(flow.task(it).pool for flow in flows for it in flow.lineages),
        ]
        if name not in pools:
            yield Fault(("pools", name), _lacks("the flow", "pool", name, list(filter(None, pools))))


def _name_error(name: str, catalog: OfflineCatalog, flow: Flow, *, is_stub: bool = False) -> str | None:
    flow_id, task_id = subject_of(name)
    is_question = "?" in name.rpartition("]")[2]
    owners = [each for each in catalog.names.values() if each.id == flow_id] if flow_id else [flow]
    kinds = [owner.task(task_id).kind for owner in owners if task_id in owner.lineages]
    if not kinds and (task_id or not is_question):
        known = [each for owner in owners for each in owner.lineages]
        return _lacks(flow_id or "the flow", "task", task_id, known)
    if is_stub and not is_question and _STUBBED.isdisjoint(kinds):
        return f"`{task_id}` does not run on a worker, so it cannot have a stub"
    return None


def _pattern_error(pattern: str, catalog: OfflineCatalog, flow: Flow) -> str | None:
    tasks = [
        (name if owner is flow else f"{owner.id}/{name}", type_)
        for owner in (flow, *catalog.names.values())
        for name in owner.lineages
        if (type_ := stubbed_type(owner.task(name)))
    ]
    if any(best_pattern([pattern], *each) for each in tasks):
        return None
    known = [word for each in tasks for word in each]
    return "; ".join(
        filter(None, (f"no task that takes a stub fits `{pattern}`", did_you_mean(pattern, known)))
    )


def _lacks(owner: str, what: str, name: str, known: list[str]) -> str:
    return "; ".join(filter(None, (f"{owner} has no {what} `{name}`", did_you_mean(name, known))))


def _unmet(expected: Outcome, actual: Outcome, path: Path, *, exact: bool) -> Iterator[Difference]:
    """Compares an execution or a task run. `exact` applies within a field, and requires no field."""
    for field, wanted in expected.items():
        found, here = actual.get(field, ABSENT), (*path, field)
        if field == "tasks" and found is not ABSENT:
            yield from _unmet_tasks(wanted, found, here, exact=exact)
        elif field == "others":
            for name, each in wanted.items():
                yield from _unmet(each, found[name], (*here, name), exact=exact)
        elif field != "started":
            yield from differences(wanted, found, here, exact=exact)
        elif (names := [each["flow"] for each in found]) != [each["flow"] for each in wanted]:
            yield Difference(here, [each["flow"] for each in wanted], names)
        else:
            for index, pair in enumerate(zip(wanted, found, strict=True)):
                yield from _unmet(*pair, (*here, index), exact=exact)


def _unmet_tasks(expected: Outcome, actual: Outcome, path: Path, *, exact: bool) -> Iterator[Difference]:
    for name in expected | actual if exact else expected:
        wanted, found = expected.get(name), actual.get(name)
        if isinstance(wanted, dict) and found:
            yield from _unmet(wanted, found, (*path, name), exact=exact)
            continue
        state = wanted.get("state", "a run") if isinstance(wanted, dict) else wanted
        if state != (found and found["state"]):
            yield Difference((*path, name), state or ABSENT, found["state"] if found else ABSENT)


def _describe(difference: Difference, outcome: Outcome) -> str:
    lines = [
        path_text(difference.path),
        f"  expected: {show(difference.expected)}",
        f"  actual:   {show(difference.actual)}",
    ]
    path = difference.path
    if path[0] == "others":
        outcome, path = outcome["others"][path[1]], path[2:]
    if path == ("state",):
        causes = [outcome.get("reason"), *(f"{name}: {error}" for name, error in _errors(outcome).items())]
        causes += outcome.get("waits", ())
        lines += (f"  because:  {each}" for each in islice(filter(None, causes), _ERRORS_SHOWN))
    return "\n".join(lines)


def _errors(outcome: Outcome) -> dict[str, str]:
    """Returns the first few errors, by task."""
    failed = ((name, each["error"]) for name, each in outcome["tasks"].items() if each["error"])
    return dict(islice(failed, _ERRORS_SHOWN))


def _with_notes(error: Exception) -> str:
    return "\n".join([str(error), *getattr(error, "__notes__", ())])
