"""A test file from a real execution. It is run before it is given out, and says no more than it must."""

import re
from collections.abc import Iterator
from copy import copy, deepcopy
from dataclasses import replace as with_fields
from decimal import Decimal
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml
from msgspec.structs import replace

from streams import exact_json
from streams.engine.effects import Settings
from streams.engine.levels import LEVEL
from streams.engine.records.base import flow_key
from streams.engine.records.rows import Execution
from streams.flow.limits import MAX_SOURCE_SIZE
from streams.flow.model import Flow, Kind
from streams.flow.vault import is_hidden
from streams.installation import Installation
from streams.ops.log_replay.reading import COMMANDS, end_of, key_of, records
from streams.ops.log_replay.recording import Recording, record, stamped
from streams.ops.log_replay.redaction import Redactor
from streams.storage import Keyring
from streams.testing.cases import Case, Stub
from streams.testing.checking import declares, outcome_of
from streams.testing.differences import differences, path_text
from streams.testing.harness import Harness
from streams.testing.offline_catalog import OfflineCatalog
from streams.testing.offline_engine import ActionRefused
from streams.testing.offline_worker import Unknown
from streams.testing.trace import Outcome, subject_of

TASK_RUNS_MAX = 5000
WARNING = "# This test does not take the course of the execution"
_ADVICE = "# Put made-up values in the place of the hidden ones."
_LINE_WIDTH = 110


class Unexportable(Exception):
    """The message says why no test can be made of the execution."""


def export(
    installation: Installation, execution_id: str, created: int = 0, sequence: int | None = None
) -> str:
    """Returns the test. `created` and `sequence`, its time and last step, save reading a whole partition."""
    installation = copy(installation)
    # A flow is often put on the skip list just after the incident.
    installation.catalog = installation.catalog.without_skip_list()
    log, partition = installation.log, installation.codec.partition(COMMANDS, execution_id)
    start, end = log.offset_at(COMMANDS, partition, created), end_of(log, COMMANDS, partition)
    own = (each for each in records(log, COMMANDS, partition, start, end) if key_of(each) == execution_id)

    def stops(head: Execution) -> bool:
        return head.run_count > TASK_RUNS_MAX or (sequence is not None and head.sequence >= sequence)

    try:
        recording = record(installation, stamped(installation, own), stops)
    except Unknown as error:
        raise Unexportable(f"No test can do what {execution_id} did: {error}.") from None
    if recording is None or (head := recording.head) is None:
        raise Unexportable(f"The start of {execution_id} is no longer in {COMMANDS}.")
    if head.run_count > TASK_RUNS_MAX:
        raise Unexportable(f"The execution {execution_id} has over {TASK_RUNS_MAX:,} task runs.")
    if not head.is_over:
        raise Unexportable(
            f"The commands of {execution_id} leave it {head.state}. It has not ended, "
            "or the skip list ended it, or the engine's settings have changed since."
        )
    if (flow := recording.trace.flow(head)) is None:
        raise Unexportable(f"The execution {execution_id} had no flow to run.")
    text = _test_file(installation, recording, head, flow)
    if len(text.encode()) > MAX_SOURCE_SIZE:
        raise Unexportable(f"The test of {execution_id} would be over {MAX_SOURCE_SIZE:,} bytes.")
    return text


def _test_file(installation: Installation, recording: Recording, head: Execution, flow: Flow) -> str:
    redactor = Redactor(installation.vault(head.tenant), flow.source)
    shared = with_fields(installation.shared_settings(head.catalog), level=LEVEL)  # Tests run at this level.
    recorded = recording.case(f"does what {head.id} did")
    _redacted(recorded, redactor)  # The first pass finds every secret, so that the second can blot them all.
    case = replace(_redacted(recorded, redactor), **_server_variables(shared, flow, redactor))
    original = recording.trace.outcome()
    original["tasks"] = {redactor.name(name): each for name, each in original["tasks"].items()}
    catalog, warning = installation.catalog, ""
    keys = (flow_key(head.tenant, each.namespace, each.flow_id) for each in recording.trace.started)
    latest = filter(None, (catalog.latest(key, head.catalog) for key in keys))
    flows = [*(catalog.compile(each) for each in latest if each.flow != head.flow_key), flow]
    settings = with_fields(shared, cipher=Keyring([Keyring.generate_key()]), globals={}, envs={}, kestra={})
    with TemporaryDirectory(prefix="headrace-") as scratch:
        offline = OfflineCatalog({each.source: each for each in flows}.values(), shared.plugin_defaults)
        harness = Harness(offline, settings, Path(scratch))
        for candidate in _plainest_first(case, flow):
            outcome, departure = _try(harness, flow, candidate, original, redactor)
            if departure is None:
                break
        else:
            warning = f"{WARNING}: {' '.join(str(departure).split())}.\n{_ADVICE}\n"
            outcome = redactor.value(original)
    test = exact_json.to_builtins(candidate) | {"expect": _expectations(outcome, flow)}
    if "stubs" in test:
        test["stubs"] = {
            name: stubs[0] if len(stubs) == 1 else stubs for name, stubs in test["stubs"].items()
        }
    last = {name: test.pop(name) for name in ("start", "timeline") if name in test}
    return warning + _yaml({"flow": f"{flow.namespace}.{flow.id}", "tests": [test | last]})


def _plainest_first(case: Case, flow: Flow) -> Iterator[Case]:
    inputs = {name: value for name, value in (case.inputs or {}).items() if declares(flow, name)}
    labels = {name: value for name, value in case.labels.items() if not name.startswith("system.")}
    yield deepcopy(replace(case, inputs=inputs or None, labels=labels, start={}, timeline=None))
    yield deepcopy(replace(case, timeline=None))
    yield case


def _try(
    harness: Harness, flow: Flow, case: Case, original: Outcome, redactor: Redactor
) -> tuple[Outcome, str | None]:
    """Returns the outcome, and where it first departs from the original in anything that is not hidden."""
    try:
        outcome = outcome_of(harness, flow, case)
    except (Unknown, ActionRefused) as error:
        return {}, str(error)
    for path, was, now in differences(original, outcome):
        if (
            path[-1] != "properties"
            and path[:1] != ("inputs",)
            and not is_hidden(was)
            and redactor.value(was) != now
        ):
            return outcome, f"it differs in {path_text(path)}"
    return outcome, None


def _redacted(case: Case, redactor: Redactor) -> Case:
    def stub(recorded: Stub) -> Stub:
        error = redactor.value(recorded.error)
        return replace(recorded, outputs=redactor.value(recorded.outputs), error=error, asked=None)

    return replace(
        case,
        inputs=redactor.value(case.inputs),
        trigger=redactor.trigger(case.trigger),
        stubs={
            redactor.name(name): list(map(stub, stubs))
            for name, stubs in case.stubs.items()
            if isinstance(stubs, list)
        },
        actions=[
            replace(each, inputs=redactor.value(each.inputs), task=each.task and redactor.name(each.task))
            for each in case.actions
        ],
        start=redactor.value(case.start),
        timeline=[
            replace(each, of=each.of and redactor.name(each.of), command=redactor.value(each.command))
            for each in case.timeline or ()
        ],
    )


def _server_variables(settings: Settings, flow: Flow, redactor: Redactor) -> dict[str, Any]:
    """Returns the server's variables that the flow names. `envs` are masked, as they may be passwords."""
    given = {"globals": settings.globals, "envs": redactor.mask(settings.envs), "kestra": settings.kestra}
    return {
        kind: {
            name: value
            for name, value in values.items()
            if re.search(rf"{kind}\W+{re.escape(name)}", flow.source)
        }
        for kind, values in given.items()
    }


def _expectations(outcome: Outcome, flow: Flow) -> Outcome:
    tasks = {}
    for name, run in outcome["tasks"].items():
        is_stubbed = flow.task(subject_of(name)[1]).kind in (Kind.WORKER, Kind.EMIT)
        fields = ("type", "properties") if is_stubbed else ("properties", "outputs", "logs", "error")
        more = {
            field: run[field]
            for field in fields
            if run.get(field) or (field == "properties" and field in run)
        }
        more |= {"attempts": run["attempts"]} if run["attempts"] > 1 else {}
        tasks[name] = {"state": run["state"], **more} if more else run["state"]
    found = {name: outcome[name] for name in ("state", "outputs", "labels", "started")}
    return {"exact": True, **found, "tasks": tasks}


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    """Quotes text that a flow's reader would take for a number though PyYAML would not, such as 1e3."""
    style = "|" if "\n" in text else "'" if re.match(r"[-+.]*_*[0-9]", text) else None
    return dumper.represent_scalar(
        "tag:yaml.org,2002:str", text, '"' if re.search("[\x85\u2028\u2029]", text) else style
    )


_Dumper.add_representer(str, _text)
_Dumper.add_representer(
    Decimal, lambda dumper, number: dumper.represent_scalar("tag:yaml.org,2002:float", f"{number:f}")
)


def _yaml(value: Any) -> str:
    plain = exact_json.decode(exact_json.encode(value))
    return yaml.dump(
        plain, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=None, width=_LINE_WIDTH
    )
