"""A stand-in for Kestra's web server, written from its controllers and its SDK's models."""

import json
import re
from collections import ChainMap, defaultdict
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, urlsplit

from streams import exact_json
from tests.support.http_server import serving

NAMESPACE = "filters[namespace][EQUALS]"


class FakeKestra:
    """Each attribute is by namespace, and then by name."""

    def __init__(self, version="1.3.19"):
        self.version, self.is_2 = version, version.startswith("2")
        self.flows, self.keys, self.files, self.triggers, self.executions = (
            defaultdict(dict) for _ in range(5)
        )
        self.logs, self.by_id, self.passes = {}, {}, {}  # These are by id alone.
        self.stored = {}  # the files of executions, by URI
        self.before_upgrade = set()  # the executions that 1.3 ran, whose outputs 2.0 does not list
        self.asked = []

    def deploy(self, source):
        namespace, name = (re.search(rf"\b{key}: ([\w.]+)", source)[1] for key in ("namespace", "id"))
        revisions = self.flows[namespace].setdefault(name, [])
        number = revisions[-1]["revision"] + 1 if revisions else 1
        revisions.append({"id": name, "namespace": namespace, "revision": number, "source": source})

    def set(self, namespace, key, kind, value, **more):
        version = self.keys[namespace].get(key, [{"version": 0}])[0]["version"] + 1
        entry = {"namespace": namespace, "key": key, "version": version, "updateDate": "2026-01-01T00:00:00Z"}
        self.keys[namespace][key] = entry | more, {"type": kind, "value": value}

    def trigger(self, namespace, flow_id, trigger_id, next_date, disabled=False, **more):
        state = {"namespace": namespace, "flowId": flow_id, "triggerId": trigger_id, "disabled": disabled}
        state |= more
        state["nextEvaluationDate" if self.is_2 else "nextExecutionDate"] = next_date
        names = ("trigger", "state") if self.is_2 else ("abstractTrigger", "triggerContext")
        self.triggers[namespace][flow_id, trigger_id] = dict(
            zip(names, ({"id": trigger_id}, state), strict=True)
        )

    def record(self, execution, logs=()):
        self.executions[execution["namespace"]][execution["id"]] = self.by_id[execution["id"]] = execution
        self.logs[execution["id"]] = [{"executionId": execution["id"]} | each for each in logs]

    def answer(self, path, query):
        namespace = query.get(NAMESPACE)
        self.asked.append(path)
        match path.removeprefix("/api/v1/").split("/"):
            case ["configs"]:
                return {"version": self.version}
            case ["main", "flows", "distinct-namespaces"]:
                return [name for name, flows in self.flows.items() if flows]
            case ["main", "flows", namespace]:
                return [revisions[-1] for revisions in self.flows[namespace].values()]
            case ["main", "flows", namespace, name, "revisions"]:
                return self.flows[namespace][name]
            case ["main", "kv"]:
                groups = [self.keys[namespace]] if namespace else self.keys.values()
                return paged([entry for keys in groups for entry, _ in keys.values()], query)
            case ["main", "namespaces", namespace, "kv", key]:
                return self.keys[namespace][key][1]
            case ["main", "namespaces", namespace, "files"]:
                return self.files[namespace][query["path"]]
            case ["main", "namespaces", namespace, "files", "directory"]:
                return self._folder(namespace, query["path"])
            case ["main", "triggers", "search"]:
                return paged(list(self.triggers[namespace].values()), query)
            case ["main", "logs", "search"]:
                lines = self._lines(query["filters[executionId][IN]"].split(","), query)
                return paged(sorted(lines, key=lambda each: each["timestamp"]), query)
            case ["main", "logs", name]:
                return self._lines([name], query)
        return self._about_executions(path.split("/")[4:], query)

    def _lines(self, ids, query):
        of_passes = query.get("filters[kind][EQUALS]") == "LOOP"
        return [it for name in ids if (name in self.passes) == of_passes for it in self.logs.get(name, ())]

    def _about_executions(self, path, query):
        known = ChainMap(self.by_id, self.passes)
        match path:
            case ["executions", "search"] if parent := query.get("filters[parentId][EQUALS]"):
                return paged([each for each in self.passes.values() if each["parentId"] == parent], query)
            case ["executions", "search"]:
                since, states = (
                    query["filters[startDate][GREATER_THAN_OR_EQUAL_TO]"],
                    query.get("filters[state][IN]"),
                )
                found = [
                    without(each, "taskRunList", "outputs") if self.is_2 else each
                    for each in self.executions[query[NAMESPACE]].values()
                    if each["state"]["startDate"] >= since
                    and (not states or each["state"]["current"] in states)
                ]
                return paged(found, query)
            case ["executions", name]:
                runs = [without(each, "outputs") for each in known[name]["taskRunList"]]
                return without(known[name], "outputs") | {"taskRunList": runs}
            case ["executions", name, "file"] if f"/executions/{name}/" in query["path"]:
                return self.stored[query["path"]]
            case ["outputs", "executions", name]:
                return known[name]["outputs"]
            case ["outputs", "tasks", name] if name in self.before_upgrade:
                return []
            case ["outputs", "tasks", name]:
                return [
                    {"taskRunId": each["id"]} for each in known[name]["taskRunList"] if each.get("outputs")
                ]
            case ["outputs", "tasks", name, run]:
                return next(it.get("outputs") or {} for it in known[name]["taskRunList"] if it["id"] == run)
        raise KeyError(path)

    def _folder(self, namespace, folder):
        entries = {}
        for path, content in self.files[namespace].items():
            if path.startswith(folder):
                name, slash, _ = path.removeprefix(folder).partition("/")
                kind = "Directory" if slash else "File"
                entries[name] = {"fileName": name, "type": kind, "size": len(content), "lastModifiedTime": 1}
        return list(entries.values())

    @contextmanager
    def serving(self):
        kestra = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version, wbufsize = "HTTP/1.1", -1

            def do_GET(self):
                address, status = urlsplit(self.path), 200
                try:
                    answer = kestra.answer(address.path, dict(parse_qsl(address.query)))
                except KeyError:
                    status, answer = 404, {"message": f"Not Found: {json.dumps(address.path)}"}
                body = answer if isinstance(answer, bytes) else exact_json.encode(answer)
                self.send_response(status)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        with serving(Handler) as server:
            self.url = server.url
            yield self


def paged(items, query):
    page, size = int(query["page"]), int(query["size"])
    return {"results": items[(page - 1) * size : page * size], "total": len(items)}


def without(given, *names):
    return {name: value for name, value in given.items() if name not in names}
