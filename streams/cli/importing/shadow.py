"""Runs our rules on the executions that Kestra recorded, with its tasks' results as stubs.

Nothing runs for real, and no server of ours takes part.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from streams.cli.errors import BadUse
from streams.cli.importing.sources import Json, Kestra
from streams.cli.importing.threads import side_by_side
from streams.cli.remote.server import NotFound
from streams.engine.catalog import Catalog
from streams.engine.effects import Settings
from streams.engine.records.base import MAIN_TENANT, flow_key
from streams.engine.records.flows import Revision
from streams.engine.records.states import FINAL
from streams.engine.times import iso_duration, to_millis
from streams.flow.loading.loader import load_flow
from streams.flow.masking import MASK
from streams.flow.model import Flow, Input, Kind
from streams.flow.problems import FlowError
from streams.flow.properties import parse_instant
from streams.flow.vault import is_hidden
from streams.ops.log_replay.comparison import Comparison
from streams.storage import Keyring
from streams.testing.cases import Case
from streams.testing.differences import ABSENT, Difference, differences
from streams.testing.harness import Harness
from streams.testing.offline_catalog import OfflineCatalog
from streams.testing.offline_engine import ActionRefused, OfflineEngine
from streams.testing.offline_worker import Unknown
from streams.testing.trace import subject_of
from streams.user_files.config import Config, template_settings

# The rules work out the outputs of these. Any other's are a stub's, or hold ids and times.
_COMPUTED = (Kind.RETURN, Kind.OUTPUT_VALUES, Kind.IF, Kind.SWITCH)


def shadow(
    kestra: Kestra, namespaces: Iterable[str], since: int, config: Config, advance: Callable[[str, int], None]
) -> Comparison:
    """`unfinished` counts the executions that were killed, restarted or replayed, and so are passed over."""
    result, cipher = Comparison(), Keyring([Keyring.generate_key()])
    settings = Settings(cipher=cipher, writable_topics={MAIN_TENANT: ["*"]}, **template_settings(config))
    for namespace in namespaces:
        flows = _KestraCatalog(kestra, config.plugin_defaults)
        catalog_of = cache(partial(OfflineCatalog, plugin_defaults=config.plugin_defaults, fallback=flows))
        for page in kestra.ended(namespace, since):
            plain = [each for each in page if not _was_steered(each)]
            result.unfinished += len(page) - len(plain)
            for execution in side_by_side(kestra.whole, plain):
                name, found = f"{namespace}.{execution['flowId']}", list[Difference]()
                try:
                    flow = flows.flow(
                        flow_key(MAIN_TENANT, namespace, execution["flowId"]), execution["flowRevision"]
                    )
                    with TemporaryDirectory(prefix="headrace-") as scratch:
                        harness = Harness(catalog_of((flow,)), settings, Path(scratch))
                        found, unknown = _compare(harness, flow, execution)
                except BadUse:
                    raise
                except Exception as error:  # One execution must not cost the answer for all the others.
                    unknown = str(error) if isinstance(error, Unknown) else f"it cannot be run: {error!r}"
                result.count(name, execution["id"], found, unknown)
            advance("executions", len(page))
    return result


class _KestraCatalog(Catalog):
    """Fetches a flow when it is needed. A subflow is stubbed, but its inputs are still checked."""

    def __init__(self, kestra: Kestra, defaults: Sequence[Json]) -> None:
        super().__init__(defaults)
        self._kestra, self._defaults = kestra, defaults
        self._sources, self.flow = cache(self._fetch), cache(self._load_revision)

    def latest(self, flow_key: str, as_of: int) -> Revision:
        return self.revision(flow_key, max(self._sources(flow_key), default=0), as_of)

    def revision(self, flow_key: str, number: int, as_of: int) -> Revision:
        flow = self.flow(flow_key, number)
        return Revision(flow=flow_key, revision=number, source=flow.source, dialect=flow.dialect, at=0)

    def _fetch(self, key: str) -> dict[int, str]:
        with suppress(NotFound):
            return {each["revision"]: each["source"] for each in self._kestra.revisions(*key.split(":")[1:])}
        return {}

    def _load_revision(self, key: str, number: int) -> Flow:
        name = ".".join(key.split(":")[1:])
        if (source := self._sources(key).get(number)) is None:
            raise Unknown(f"Kestra no longer has that revision of {name}")
        try:
            return load_flow(source, defaults=self._defaults, dialect={"": self._kestra.dialect})
        except FlowError as error:
            raise Unknown(f"{name} does not load: {error.problems[0].text}") from None


def _was_steered(execution: Json) -> bool:
    """A resume also passes through RESTARTED, but not from a final state."""
    states = [each["state"] for each in execution["state"]["histories"]]
    is_restarted = any(old in FINAL and new == "RESTARTED" for old, new in pairwise(states))
    return is_restarted or "KILLED" in states or execution.get("originalId") not in (None, execution["id"])


def _compare(harness: Harness, flow: Flow, execution: Json) -> tuple[list[Difference], str | None]:
    """Returns the differences and, if the rules could not be taken to the end, the reason."""
    runs = {name: run for name, run in _named(execution).items() if run["taskId"] in flow.lineages}
    engine, unknown = OfflineEngine(harness, flow, _case(flow, execution, runs)), None
    try:
        engine.run()
    except (Unknown, ActionRefused) as stop:
        unknown = str(stop).partition(";")[0].replace("has no stub", "has no recorded result")
    ours = engine.worker.vault().reveal(engine.trace.outcome())
    if ours["state"] not in FINAL and not unknown:
        unknown = f"it waits as {ours['state']}"
    was: Json = {"state": execution["state"]["current"], "outputs": execution.get("outputs") or {}}
    found = [] if unknown else list(differences(was, {key: ours.get(key) for key in was}))
    for name in runs | ours["tasks"]:
        theirs, own, kind = runs.get(name), ours["tasks"].get(name), flow.task(subject_of(name)[1]).kind
        if kind is Kind.PASS:  # Kestra has no task run for a pass itself.
            continue
        if theirs and own and (own["state"] in FINAL or not unknown):
            was = {"state": theirs["state"]["current"]}
            was |= {"outputs": theirs.get("outputs") or {}} if kind in _COMPUTED else {}
            found += differences(was, {key: own[key] for key in was}, ("tasks", name))
        elif not theirs:
            found.append(Difference(("tasks", name), ABSENT, own["state"]))
        elif not (own or unknown):
            found.append(Difference(("tasks", name), theirs["state"]["current"], ABSENT))
    return found, unknown


def _named(execution: Json) -> dict[str, Json]:
    """Returns the task runs under the names that a test gives them, such as `fetch[a][b]`."""
    named, values = dict[str, Json](), dict[str | None, str]()
    for run in execution.get("taskRunList") or ():
        own = "" if run.get("value") is None else f"[{run['value']}]"
        values[run["id"]] = values.get(run.get("parentTaskRunId"), "") + own
        named[run["taskId"] + values[run["id"]]] = run
    return named


def _case(flow: Flow, execution: Json, runs: dict[str, Json]) -> Case:
    began, stubs, actions = execution["state"]["histories"][0]["date"], {}, []
    for name, run in runs.items():
        task, outputs = flow.task(run["taskId"]), run.get("outputs") or {}
        if task.kind is Kind.SUBFLOW:
            state = outputs.get("state") or ("FAILED" if run["state"]["current"] == "FAILED" else "SUCCESS")
            stubs[name] = [{"state": state, "outputs": outputs.get("outputs"), "takes": _took(run)}]
        elif task.kind is Kind.WORKER and run.get("attempts"):
            stubs[name] = [_stub(each, outputs) for each in run["attempts"]]
        elif task.kind is Kind.PAUSE and not task.properties.get("pauseDuration") and "resumed" in outputs:
            resume = {
                "do": "resume",
                "task": name,
                "inputs": _as_given(outputs.get("onResume"), task.on_resume),
            }
            actions.append(resume | {"at": _between(began, run["state"]["histories"][-1]["date"])})
    trigger = execution.get("trigger")
    case = {
        "name": execution["id"],
        "executionId": execution["id"],
        "now": began,
        "inputs": _as_given(execution.get("inputs"), flow.inputs),
        "labels": {each["key"]: each["value"] for each in execution.get("labels") or ()},
        "start": {"trigger": {"id": trigger["id"], "type": trigger["type"]}} if trigger else {},
        "trigger": trigger and (trigger.get("variables") or {}),
        "stubs": stubs,
        "actions": actions,
        "follow": False,
    }
    return msgspec.convert(case, Case)


def _stub(attempt: Json, outputs: Json) -> Json:
    state = attempt["state"]["current"]
    ended = state if state in ("SUCCESS", "WARNING", "FAILED") else "RUNNING"  # Something else stopped it.
    return {"state": ended, "outputs": outputs, "takes": _took(attempt)}


def _as_given(values: Json | None, inputs: Iterable[Input]) -> Json:
    """Kestra records a duration in seconds. Only it can open a SECRET, so a mask stands in for that."""
    given = {name: MASK if is_hidden(value) else value for name, value in (values or {}).items()}
    for name in (each.id for each in inputs if each.type == "DURATION"):
        if isinstance(seconds := given.get(name), int | float | Decimal):
            given[name] = iso_duration(round(seconds * 1000))
    return given


def _took(part: Json) -> str:
    history = part["state"]["histories"]
    return _between(history[0]["date"], history[-1]["date"])


def _between(start: str, end: str) -> str:
    return iso_duration(max(0, to_millis(parse_instant(end) - parse_instant(start))))
