"""Schemathesis, seeded, against the published OpenAPI document. `FUZZ_EXAMPLES` makes a run longer."""

import os
import re
from inspect import unwrap

import pytest
import requests
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings, strategies
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance

from streams.api.routes import OPERATIONS
from tests.support.flows import FAILS, PAUSES, named

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 8))
# These run inside the executor, and reach nothing outside it. The second holds its schedule's lock.
HOOKED = f"""
inputs: [{{id: a, type: JSON, required: false}}, {{id: b, type: FILE, required: false}}]
triggers: [{{id: hook, type: Webhook, key: key}}]
{FAILS}"""
# Kestra 2.0 has second paths for some handlers. One is enough.
ROUTES = {(each.method, unwrap(each.handler)): f"{each.method} {each.path}" for each in reversed(OPERATIONS)}
SCHEDULED = named("scheduled", f"triggers: [{{id: hook, type: Schedule, cron: '0 0 1 1 *'}}]\n{PAUSES}")


@pytest.fixture(scope="module")
def schema(server):
    return schemathesis.openapi.from_url(f"{server.url}/openapi.json")


def known_names(api):
    """Random names would never get past a 404."""
    api.ok("PUT /namespaces/test/kv/key", content="1")
    ended = api.run(SCHEDULED, HOOKED)
    names = {
        "namespace": "test",
        "flowId": "flow",
        "triggerId": "hook",
        "key": "key",
        "subpath": "more",
        "letter": "0",
    }
    names |= {"name": "paid", "businessKey": "a/b", "server": "default", "user": "ann"}
    names |= {"taskId": ended["taskRunList"][0]["taskId"], "taskRunId": ended["taskRunList"][0]["id"]}
    return names | {"tenant": api.tenant, "executionId": ended["id"], "pool": "pool"}


def aim(case, names):
    case.path_parameters = {name: names[name] for name in case.path_parameters}
    if "/triggers" in case.path and isinstance(case.body, dict):
        case.body |= {"namespace": "test", "flowId": "scheduled", "triggerId": "hook"}
    if isinstance(case.query, dict) and "scheduleDate" in case.query:
        case.query.pop("wait", None)  # it would wait for that date


def test_the_document_is_valid_and_has_every_route(schema):
    schema.validate()
    operations = [each.ok() for each in schema.get_all_operations()]
    assert len({each.definition.raw["operationId"] for each in operations}) == len(OPERATIONS)


@pytest.mark.parametrize("route", sorted(ROUTES.values()))
def test_no_request_gets_a_server_error(schema, api, route):
    method, path = re.sub(r"_([a-z])", lambda letter: letter[1].upper(), route).split()
    operation = schema["/api/v1/{tenant}" + path][method]
    names, statuses = known_names(api), []
    # MCP refuses a request in the form of JSON-RPC.
    checks = [not_a_server_error] + [response_schema_conformance] * ("/mcp/" not in path)
    is_endless = operation.path.endswith("/logs/{executionId}/follow")

    @settings(
        max_examples=EXAMPLES,
        derandomize=True,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(
        case=strategies.one_of(operation.as_strategy(generation_mode=mode) for mode in GenerationMode),
        luck=strategies.integers(0, 3),
    )
    def check(case, luck):
        if luck < 3 and not is_endless:
            aim(case, names)
        if method == "PUT" and isinstance(case.query, dict):
            case.query.pop("everything", None)  # It would hold the runs of the tests that follow.
        response = case.call(session=session)
        statuses.append(response.status_code)
        case.validate_response(response, checks=checks)

    with requests.Session() as session:
        session.trust_env = False
        check()
    assert statuses
