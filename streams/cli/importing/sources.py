"""What an import reads from: Kestra's API here, and its export and storage in `export.py`."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from itertools import chain, count
from typing import Any, BinaryIO, Protocol

from streams import exact_json
from streams.cli.errors import BadUse
from streams.cli.importing.kestra_client import KestraClient
from streams.cli.importing.threads import side_by_side
from streams.cli.remote.server import NotFound
from streams.engine.records.states import FINAL, State
from streams.engine.times import iso_date
from streams.pebble import Dialect

EXECUTIONS_AT_ONCE = 200
LOGS_AT_ONCE = 100  # Their ids must fit in a URL of 4,096 bytes.
LINES_AT_ONCE = 1000

_OLDEST_FIRST = ["state.startDate:asc", "id:asc"]
_OF_PASSES = {"filters[kind][EQUALS]": "LOOP"}
_OUTPUTS = re.compile(r"""outputs["']?\s*:""")
_URI = re.compile(r'kestra:///[^"\\\s]+')

Json = dict[str, Any]
Versions = dict[str, str]  # by name, a text that changes whenever the thing does


class Source(Protocol):
    """A list is whole, since what it lacks is deleted here. None says that the source cannot tell."""

    @property
    def dialect(self) -> Dialect | None: ...
    @property
    def with_flows(self) -> set[str]: ...
    def namespaces(self) -> set[str]: ...
    def flows(self, namespace: str) -> Versions: ...
    def revisions(self, namespace: str, flow_id: str) -> list[Json]: ...
    def keys(self, namespace: str) -> Versions | None: ...
    def key(self, namespace: str, name: str) -> Json: ...
    def files(self, namespace: str) -> Versions | None: ...
    def read_file(self, namespace: str, path: str, into: BinaryIO) -> None: ...


class Kestra:
    """Kestra 1.3 or 2.0, over its API. It sends nothing but GET."""

    def __init__(self, url: str, tenant: str, basic_auth: str | None, token: str | None) -> None:
        self._client = KestraClient(url, tenant, basic_auth, token)
        self._get, self._search = self._client.get, self._client.search
        self._listed_keys: dict[str, Json] = {}  # those of the namespace that was last listed
        self._without_outputs = cache(self._revisions_without_outputs)

    @cached_property
    def dialect(self) -> Dialect:
        version = self._client.version()
        if not version.startswith(("1.", "2.")):
            raise BadUse(f"This Kestra is version {version}. Upgrade it to 1.3, or import its export.")
        return "1.3" if version.startswith("1.") else "2.0"

    @cached_property
    def with_flows(self) -> set[str]:
        return set(self._get("/flows/distinct-namespaces"))

    def namespaces(self) -> set[str]:
        """Parents count, since flows inherit from them."""
        keys = self._search("/kv", None, sort=["namespace:asc", "key:asc"])
        found = self.with_flows | {each["namespace"] for each in keys}
        return {each.rsplit(".", cut)[0] for each in found for cut in range(each.count(".") + 1)}

    def flows(self, namespace: str) -> Versions:
        return {each["id"]: str(each["revision"]) for each in self._get(f"/flows/{namespace}")}

    def revisions(self, namespace: str, flow_id: str) -> list[Json]:
        found = self._get(f"/flows/{namespace}/{flow_id}/revisions")
        return [
            {"revision": each["revision"], "source": each.get("source") or ""}
            for each in sorted(found, key=lambda each: each["revision"])
            if not (each.get("deleted") or each.get("draft"))
        ]

    def keys(self, namespace: str) -> Versions:
        found = self._search("/kv", None, sort="key:asc", **_within(namespace))
        self._listed_keys = {each["key"]: each for each in found}
        return {
            each["key"]: f"{each.get('version', each.get('revision'))} {each['updateDate']}" for each in found
        }

    def key(self, namespace: str, name: str) -> Json:
        found, listed = self._get(f"/namespaces/{namespace}/kv/{name}"), self._listed_keys[name]
        return {
            "type": found["type"],
            "value": found.get("value"),
            "description": listed.get("description"),
            "expires": listed.get("expirationDate"),
        }

    def files(self, namespace: str) -> Versions:
        return files_in(self._get, namespace)

    def read_file(self, namespace: str, path: str, into: BinaryIO) -> None:
        self._client.download(f"/namespaces/{namespace}/files", into, path=path)

    def triggers(self, namespace: str) -> dict[str, Json]:
        """Returns the states by FLOW/TRIGGER. Kestra keeps one for a trigger that its flow no longer has."""
        states = {}
        for each in self._search(
            "/triggers/search", None, sort=["flowId:asc", "triggerId:asc"], **_within(namespace)
        ):
            state = each.get("triggerContext") or each.get("state")
            if state and (declared := each.get("abstractTrigger") or each.get("trigger")):
                backfill = state.get("backfill") or {}  # A backfill moves the next date back while it lasts.
                dates = backfill.get("previousNextExecutionDate"), state.get("nextExecutionDate")
                states[f"{state['flowId']}/{state['triggerId']}"] = {
                    "disabled": bool(state.get("disabled")),
                    "offInSource": bool(declared.get("disabled")),
                    "nextDate": next(filter(None, dates), state.get("nextEvaluationDate")),
                    "backfills": bool(backfill),
                    "isAtWork": bool(state.get("evaluateRunningDate") or state.get("locked")),
                }
        return states

    def enabled_flows(self, namespace: str) -> set[str]:
        return {each["id"] for each in self._get(f"/flows/{namespace}") if not each.get("disabled")}

    def unfinished(self, namespace: str) -> list[str]:
        states = ",".join([*sorted(set(State) - FINAL), "BREAKPOINT"])
        query = _within(namespace) | _since(0) | {"filters[state][IN]": states}
        return [each["id"] for each in self._search("/executions/search", 10, **query)]

    def ended(self, namespace: str, since: int) -> Iterator[list[Json]]:
        """Yields pages, oldest first, so that executions that start meanwhile move none to another page."""
        query = _within(namespace) | _since(since) | {"sort": _OLDEST_FIRST}
        for page in count(1):
            found = self._get("/executions/search", page=page, size=EXECUTIONS_AT_ONCE, **query)["results"]
            yield [each for each in found if each["state"]["current"] in FINAL]
            if len(found) < EXECUTIONS_AT_ONCE:
                return

    def whole(self, execution: Json) -> Json:
        """Adds what Kestra 2.0 leaves out of a search's results: task runs, outputs and a Loop's passes."""
        if self.dialect == "1.3":
            return execution
        whole = self._with_runs(execution["id"])
        if whole["flowRevision"] not in self._without_outputs(whole["namespace"], whole["flowId"]):
            with suppress(NotFound):  # It has none.
                whole["outputs"] = self._get(f"/outputs/executions/{whole['id']}")
        return whole

    def _revisions_without_outputs(self, namespace: str, flow_id: str) -> set[int]:
        with suppress(NotFound):  # The flow has been deleted.
            found = self.revisions(namespace, flow_id)
            return {it["revision"] for it in found if it["source"] and not _OUTPUTS.search(it["source"])}
        return set()

    def _with_runs(self, name: str) -> Json:
        """No route gives the outputs of several task runs, but one lists the runs that have any.

        That list saves nothing for two runs, and it is empty for an execution from before Kestra's upgrade.
        """
        execution: Json = self._get(f"/executions/{name}")
        runs = execution["taskRunList"] = execution.get("taskRunList") or []
        listed = {each["taskRunId"] for each in self._get(f"/outputs/tasks/{name}")} if runs[2:] else set()
        for run in runs:
            if run["id"] in listed or not listed:
                run["outputs"] = self._get(f"/outputs/tasks/{name}/{run['id']}") or None
        if any("terminatedIterations" in (run.get("outputs") or ()) for run in runs):
            runs.extend(self._runs_of_passes(execution))
        return execution

    def _runs_of_passes(self, parent: Json) -> Iterator[Json]:
        """Gives each the place and the value that it would have in a ForEach, and its pass's id."""
        query = _within(parent["namespace"]) | _since(0) | _OF_PASSES
        query["filters[parentId][EQUALS]"] = parent["id"]
        passes = self._search("/executions/search", None, sort=_OLDEST_FIRST, **query)
        for each in (self._with_runs(found["id"]) for found in passes):
            loop = each["loopRun"]
            place = {"parentTaskRunId": loop["taskRunId"], "value": loop["value"], "iteration": loop["index"]}
            for run in each["taskRunList"]:
                is_top = run.get("parentTaskRunId") in (None, loop["taskRunId"])
                yield {"passId": each["id"]} | run | (place if is_top else {})

    def read_execution_file(self, execution_id: str, uri: str, into: BinaryIO) -> None:
        self._client.download(f"/executions/{execution_id}/file", into, path=uri)

    def with_logs(self, executions: list[Json]) -> list[Json]:
        own = {each["id"]: each["id"] for each in executions}
        of_passes = {name: each["id"] for each in executions for name in _passes(each)}
        logs = defaultdict[str, list[Json]](list)
        for owners, kind in ((own, {}), (of_passes, _OF_PASSES)):
            for line in self._lines(kind, list(owners), LOGS_AT_ONCE):
                logs[owners[line["executionId"]]].append(line)
        return [each | {"logs": logs[each["id"]]} for each in executions]

    def _lines(self, kind: Json, ids: list[str], step: int) -> list[Json]:
        """Asks for `step` logs at a time, and for fewer if those do not fit on one page.

        It never turns a page: lines of one moment have no order, so the next might repeat or skip some.
        """

        def read(group: list[str]) -> list[Json]:
            if len(group) == 1:
                return list(self._get(f"/logs/{group[0]}", **kind))
            query = kind | {"filters[executionId][IN]": ",".join(group), "sort": "timestamp:asc"}
            found = self._get("/logs/search", page=1, size=LINES_AT_ONCE, **_since(0), **query)
            lines, total = found["results"], found.get("total")
            if total == len(lines) and not found.get("nextCursor"):
                return list(lines)
            fitting = len(group) * len(lines) // max(total, len(lines)) if total else 0
            return self._lines(kind, group, max(1, fitting // 2))

        return list(chain(*side_by_side(read, (ids[at : at + step] for at in range(0, len(ids), step)))))


def files_in(get: Callable[..., Any], namespace: str) -> Versions:
    """Lists the files of a namespace, in Kestra or here."""
    found, folders = Versions(), ["/"]
    for folder in folders:
        try:
            entries = get(f"/namespaces/{namespace}/files/directory", path=folder)
        except NotFound:
            continue
        for each in entries:
            if each["type"] == "Directory":
                folders.append(f"{folder}{each['fileName']}/")
            else:
                found[folder + each["fileName"]] = f"{each.get('size')} {each['lastModifiedTime']}"
    return found


def files_of(execution: Json) -> dict[str, str]:
    """Returns the URIs of its own files that it names, each with the id of the execution or the pass."""
    ids, uris = {execution["id"], *_passes(execution)}, _URI.findall(exact_json.encode(execution).decode())
    return {uri: owner for uri in uris for owner in ids.intersection(uri.split("/"))}


def _passes(execution: Json) -> set[str]:
    return {run["passId"] for run in execution.get("taskRunList") or () if "passId" in run}


def _within(namespace: str) -> Json:
    return {"filters[namespace][EQUALS]": namespace}


def _since(moment: int) -> Json:
    """Without a start date, Kestra searches only the last eight days."""
    return {"filters[startDate][GREATER_THAN_OR_EQUAL_TO]": iso_date(moment)}
