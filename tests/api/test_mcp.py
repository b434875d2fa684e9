"""Flows as tools, called with the MCP SDK's own client."""

import asyncio
from functools import partial

import httpx2
import pytest
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client

from streams.api.auth.access import Access
from streams.flow.vault import ENCRYPTED
from tests.support.access import ADMIN, BASIC, make_token
from tests.support.api import Caller

GREETER = """
id: greeter
inputs:
  - {id: user, type: STRING, description: Whom to greet.}
  - {id: times, type: INT, defaults: 1, max: 3}
  - {id: tone, type: SELECT, values: [warm, dry], required: false}
  - {id: ratio, type: FLOAT, defaults: 0.5}
  - {id: password, type: SECRET, defaults: open sesame}
tasks:
  - id: refuse
    type: Fail
    condition: "{{ inputs.user == 'Eve' }}"
    errorMessage: not {{ inputs.password }}
outputs:
  - {id: greeting, type: STRING, value: "hello {{ inputs.user }}"}
  - {id: ratio, type: FLOAT, value: "{{ inputs.ratio }}"}
  - {id: token, type: SECRET, value: abcdefgh}
  - {id: wait, type: DURATION, value: PT1M}
  - {id: told, type: JSON, value: ["it is {{ inputs.password }}"]}
triggers:
  - id: mcp
    type: io.kestra.plugin.core.trigger.McpToolTrigger
    toolName: greet
    title: Greeter
    toolDescription: Greets a user.
    annotations: {readOnly: true}
    labels: {team: ai}
"""
ANN = {"user": "Ann"}
WRITER, READER = "w" * 16, "r" * 16


def ask(api, question, server="default", token="", mode="auto"):
    async def connect():
        async with httpx2.AsyncClient(
            headers={"Authorization": f"Bearer {token or '-'}"}, trust_env=False
        ) as http:
            transport = streamable_http_client(f"{api.base_url}mcp/{server}", http_client=http)
            async with Client(transport, mode=mode) as client:
                try:
                    return await question(client)
                except MCPError as error:
                    return error

    return asyncio.run(connect())


def names(api, **options):
    return [each.name for each in ask(api, Client.list_tools, **options).tools]


def greet(api, arguments, **options):
    return ask(api, partial(Client.call_tool, name="greet", arguments=arguments), **options)


def test_a_tool_is_described_by_its_trigger_and_its_inputs(api):
    api.deploy(GREETER)
    [tool] = ask(api, Client.list_tools).tools
    assert (tool.name, tool.title, tool.description) == ("greet", "Greeter", "Greets a user.")
    assert (tool.annotations.read_only_hint, tool.annotations.open_world_hint) == (True, True)
    assert tool.input_schema["required"] == ["user"]
    assert tool.input_schema["properties"] == {
        "user": {"type": "string", "description": "Whom to greet."},
        "times": {"type": "integer", "description": "At most 3."},
        "tone": {"type": "string", "enum": ["warm", "dry"]},
        "ratio": {"type": "number"},
        "password": {"type": "string"},
    }


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_a_call_runs_the_flow_and_gives_its_outputs_without_secrets(api, mode):
    api.deploy(GREETER)
    result = greet(api, ANN | {"password": "swordfish"}, mode=mode)
    assert result.structured_content == {
        "greeting": "hello Ann",
        "ratio": 0.5,
        "token": "******",
        "wait": 60,
        "told": ["it is ******"],
    }
    [execution] = api.search("state=SUCCESS", total=1)
    assert (
        execution.labels.items()
        >= {"system.from": "mcp", "system.mcpServerId": "default", "team": "ai"}.items()
    )
    assert (execution["trigger"]["id"], execution["inputs"]["password"]["type"]) == ("mcp", ENCRYPTED)


def test_a_number_keeps_its_digits(api):
    api.deploy(GREETER)
    call = '{"name": "greet", "arguments": {"user": "Ann", "ratio": 0.12345678901234567890123}}'
    message = f'{{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {call}}}'
    answer = api.ok("POST /mcp/default", content=message, headers={"Content-Type": "application/json"})
    assert '"ratio":0.12345678901234567890123' in answer["result"]["content"][0]["text"]


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({}, "Invalid input `user`"),
        (ANN | {"times": 4}, "at most `3`"),
        (ANN | {"time": 2}, "did you mean `times`"),
        ({"user": "Eve"}, "ended FAILED: not ******"),
    ],
)
def test_an_agent_is_told_what_went_wrong(api, arguments, error):
    api.deploy(GREETER)
    result = greet(api, arguments)
    assert result.is_error and error in result.content[0].text


def test_a_triggers_inputs_and_condition_apply(api):
    api.deploy(GREETER + "    inputs: {user: Bob}")
    assert greet(api, {}).structured_content["greeting"] == "hello Bob"
    api.deploy(GREETER + "    when: 'false'")
    assert "condition" in greet(api, ANN).content[0].text


def test_forms_labelled_options_and_schemas_are_described(api):
    inputs = """
  - {id: trip, type: FORM, inputs: [{id: class, type: SELECT, values: [{label: First, value: F}]}]}
  - {id: seats, type: JSON, jsonSchema: '{"type": "array", "maxItems": 2}'}
tasks:"""
    api.deploy(GREETER.replace("\ntasks:", inputs))
    described = ask(api, Client.list_tools).tools[0].input_schema["properties"]
    assert described["trip.class"] == {"type": "string", "enum": ["F"]}
    assert described["seats"] == {"type": "array", "maxItems": 2}
    assert not greet(api, ANN | {"trip.class": "F", "seats": [1]}).is_error
    assert (
        "Invalid input `seats`" in greet(api, ANN | {"trip.class": "F", "seats": [1, 2, 3]}).content[0].text
    )


def test_a_server_has_its_own_tools_that_are_enabled(api, server):
    assert names(api) == []
    api.deploy(GREETER + "    mcpServer: sales")
    assert (names(api), names(api, server="sales")) == ([], ["greet"])
    assert "no tool greet" in str(greet(api, ANN))
    api.refused("POST /mcp/seles", 404)
    with Caller(server.url) as neighbour:
        neighbour.refused("POST /mcp/sales", 404)
    for disabled in ("    disabled: true", "disabled: true"):
        api.deploy(GREETER + disabled)
        assert names(api) == []


def test_a_name_that_two_flows_claim_starts_neither(api):
    api.deploy(GREETER, GREETER.replace("id: greeter", "id: rival"))
    assert names(api) == ["greet"]
    assert "test.greeter and test.rival have the same toolName" in greet(api, ANN).content[0].text


def test_only_a_token_that_may_start_the_flow_is_served(api, server):
    api.deploy(GREETER)
    url = server.add_api(
        Access(tokens=[f"agent:{api.tenant}:write:{WRITER}", f"eye:{api.tenant}:read:{READER}"])
    )
    with Caller(url, api.tenant) as guarded:
        guarded.refused("POST /mcp/default", 401)
        guarded.refused("POST /mcp/default", 403, headers={"Authorization": f"Bearer {READER}"})
        assert not greet(guarded, ANN, token=WRITER).is_error
    assert api.search(total=1)[0]["actor"] == "agent"
    assert [each["actor"] for each in api.ok("GET /audit?action=start")["results"]] == ["agent"]


def test_an_operators_agent_names_no_other_teams_file_and_reads_no_error_made_from_a_secret(api, server):
    api.deploy(GREETER.replace("not {{ inputs.password }}", "not {{ inputs.password | upper }}"))
    with Caller(server.add_api(Access(basic=BASIC)), api.tenant, auth=ADMIN) as admin:
        token = make_token(admin, "operator", "test")
        told = [
            greet(admin, {"user": it}, token=token).content[0].text for it in ("Eve", "kestra:///b/_files/a")
        ]
    assert told[0].endswith("ended FAILED: ******") and "outside your namespaces" in told[1]


def test_a_server_without_the_extra_says_how_to_get_it(api, monkeypatch):
    monkeypatch.setattr("streams.storage.extras.find_spec", lambda _: None)
    assert "pip install" in api.refused("POST /mcp/default", 501)


def test_a_tool_that_is_switched_off_is_not_listed(api):
    api.deploy(GREETER)
    for disabled, listed in ((True, []), (False, ["greet"])):
        body = {"namespace": "test", "flowId": "greeter", "triggerId": "mcp", "disabled": disabled}
        api.ok("PUT /triggers", json=body)
        assert names(api) == listed
