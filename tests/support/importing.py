"""Shorthands for the tests of `headrace import`."""

import json
import re
from decimal import Decimal

from tests.support.command import called
from tests.support.engine import source_of


def flow(name, namespace="shop", task="type: Log, message: x", more=""):
    return source_of(f"id: {name}\nnamespace: {namespace}\ntasks: [{{id: a, {task}}}]\n{more}")


def imported(*words, status=0):
    run = called("import", *words)
    assert run.status == status, run
    return re.sub(r"So far: .*\n", "", run.out + run.err)  # Only a slow run shows its progress.


def revisions(api, name):
    return [(each["revision"], each["dialect"]) for each in api.ok(f"GET /flows/shop/{name}/revisions")]


def file(api, path, namespace="shop"):
    return api.get(f"/namespaces/{namespace}/files", params={"path": path})


def value(api, key, namespace="shop"):
    found = json.loads(api.get(f"/namespaces/{namespace}/kv/{key}").text, parse_float=Decimal)
    return found.get("type"), found.get("value")


def holds(api):
    return {
        (each["namespace"], each.get("flowId")) for each in api.ok("GET /holds") if "perSecond" not in each
    }


def ended(name, namespace="shop", **more):
    """An execution as Kestra gives it."""
    date = "2026-01-01T00:00:00Z"
    state = {"current": "SUCCESS", "startDate": date, "histories": [{"state": "SUCCESS", "date": date}]}
    return {"id": name, "namespace": namespace, "flowId": "report", "flowRevision": 1, "state": state} | more


def lines(count):
    return [{"timestamp": "2026-01-01T00:00:00Z", "level": "INFO", "message": str(n)} for n in range(count)]


def log_of(api, name):
    return [each["message"] for each in api.ok(f"GET /logs/{name}")]
