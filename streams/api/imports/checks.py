"""What a flow from Kestra needs here, and which of the documented differences may touch it."""

import re
from collections.abc import Callable, Mapping

from streams.api.http.route_call import Call
from streams.api.imports.positions import LostPosition, lost_positions
from streams.engine.records.base import Part
from streams.flow.artifacts import artifact_of
from streams.flow.loading.loader import Loaded, load
from streams.flow.model import Flow, Kind, Task
from streams.flow.triggers.rings import calls
from streams.pebble import Dialect
from streams.storage import StorageError
from streams.tasks import specs

_SECRET = re.compile(r"""\bsecret\(\s*(?:key\s*=\s*)?\\?['"]+([\w.-]+)\\?['"]+\s*[,)]""")
_BLOCKS = (Kind.SEQUENTIAL, Kind.PARALLEL, Kind.DAG, Kind.IF, Kind.SWITCH, Kind.FOR_EACH, Kind.SUBFLOW)

Test = Callable[[Flow], object]


class Checked(Part, kw_only=True):
    """`plugins` should have the types that are missing. `missingSecrets` are those that the API lacks."""

    errors: list[str]
    plugins: list[str]
    secrets: list[str]
    missing_secrets: list[str]
    differences: list[str]
    positions: list[LostPosition]
    calls: list[str]  # the other namespaces in which it has subflows


def _any_task(holds: Callable[[Task], object]) -> Test:
    return lambda flow: any(holds(lineage[-1]) for lineage in flow.lineages.values())


def _has(*kinds: Kind) -> Test:
    return _any_task(lambda task: task.kind in kinds)


def _has_input(*types: str) -> Test:
    return lambda flow: any(each.type in types for each in flow.inputs)


def _retries_handler(flow: Flow) -> bool:
    blocks = [flow.root, *(lineage[-1] for lineage in flow.lineages.values())]
    handlers = [*flow.after_execution, *(each for it in blocks for each in (*it.errors, *it.finally_))]
    return any(each.retry for each in handlers)


# Each name begins a row of docs/reference/compatibility.md.
DIFFERENCES: Mapping[str, Test] = {
    "A flow-level `retry` with flow-level `errors`": lambda flow: flow.root.retry and flow.root.errors,
    "Retry as a new execution": lambda flow: "CREATE_NEW_EXECUTION" in flow.source,
    "A `retry` on an `errors`, `finally` or `afterExecution` task": _retries_handler,
    "A `runIf` that cannot be rendered": _any_task(lambda it: it.run_if and (it.retry or it.allow_failure)),
    "`allowFailure` on SetVariables, Labels, a bare Pause or a LoopUntil's limit": _any_task(
        lambda it: (
            it.allow_failure and it.kind in (Kind.SET_VARIABLES, Kind.LABELS, Kind.PAUSE, Kind.LOOP_UNTIL)
        )
    ),
    "A Subflow with both `retry` and `allowFailure`": _any_task(
        lambda it: it.kind is Kind.SUBFLOW and it.retry and it.allow_failure
    ),
    "Parallel with `concurrent`, after a failure": _any_task(
        lambda it: it.kind is Kind.PARALLEL and it.properties.get("concurrent")
    ),
    "Exit": _has(Kind.EXIT),
    "LoopUntil": _has(Kind.LOOP_UNTIL),
    "`errorLogs()`": lambda flow: "errorLogs(" in flow.source,
    "`timeout` on a flowable or a Subflow": _any_task(lambda it: it.timeout and it.kind in _BLOCKS),
    "A FLOAT input": _has_input("FLOAT"),
    "A BOOL input": _has_input("BOOL", "BOOLEAN"),
    "A YAML input with a second document": _has_input("YAML"),
    "IonToCsv without `dateTimeFormat`": _any_task(
        lambda it: it.type.endswith(".IonToCsv") and "dateTimeFormat" not in it.properties
    ),
}


def load_imported(call: Call, source: str, dialect: Dialect | None, *, is_latest: bool = True) -> Loaded:
    """`dialect` counts where the source leaves the choice. An older revision may use any type."""
    settings = call.installation.shared_settings()
    return load(
        source,
        specs=specs() if is_latest else None,
        defaults=settings.plugin_defaults,
        dialect={"": dialect} if dialect else settings.dialects,
    )


def check(call: Call, namespace: str, source: str, dialect: Dialect | None) -> Checked:
    loaded = load_imported(call, source, dialect)
    # A flow that lacks only its plugins can still be read for its differences.
    flows = loaded.flows or load_imported(call, source, dialect, is_latest=False).flows
    secrets = sorted(set(_SECRET.findall(source)))
    artifacts = [artifact_of(each.type or "") for each in loaded.errors]
    return Checked(
        errors=[str(each) for each, artifact in zip(loaded.errors, artifacts, strict=True) if not artifact],
        plugins=sorted(set(filter(None, artifacts))),
        secrets=secrets,
        missing_secrets=[each for each in secrets if not _has_secret(call, namespace, each)],
        differences=[name for name, touches in DIFFERENCES.items() if any(map(touches, flows))],
        positions=[each for flow in flows for each in lost_positions(flow, is_exported=dialect is None)],
        calls=sorted({name[0] for flow in flows for _, name in calls(flow)} - {namespace}),
    )


def _has_secret(call: Call, namespace: str, key: str) -> bool:
    try:
        call.installation.services.secrets.get(call.tenant, namespace, key)
    except StorageError:
        return False
    return True
