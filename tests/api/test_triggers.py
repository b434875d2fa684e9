from collections import defaultdict

import pytest

from streams.flow.grammar.triggers import TRIGGER_VARIABLES
from tests.support.engine import Execution
from tests.support.flows import FAILS, HELLO, PAUSES, named

HOOK = "/executions/webhook/test/flow"
DAILY = {"namespace": "test", "flowId": "flow", "triggerId": "daily"}
SCHEDULED = """
inputs: [{id: region, type: STRING, defaults: eu}]
triggers: [{id: daily, type: Schedule, cron: "0 0 1 1 *", timezone: UTC}, {id: hook, type: Webhook, key: k}]
"""


def hooked(properties="", tasks=HELLO, key="k"):
    return f"triggers: [{{id: hook, type: Webhook, key: '{key}', {properties}}}]\n{tasks}"


@pytest.mark.parametrize(
    ("method", "content", "body"),
    [
        ("POST", '{"a": [1]}', {"a": [1]}),
        ("PUT", "[1]", [1]),
        ("POST", "12", "12"),
        ("POST", "a=b", "a=b"),
        ("GET", "", None),
    ],
)
def test_a_webhook_passes_on_its_request_without_the_credentials(api, method, content, body):
    api.deploy(hooked())
    headers = {"X-GitHub-Event": "push", "Authorization": "Bearer x", "Cookie": "session=1"}
    answer = Execution(api.ok(f"{method} {HOOK}/k?n=1&n=2", content=content, headers=headers))
    variables = answer["trigger"]["variables"]
    assert answer.keys() == {
        "tenantId",
        "id",
        "namespace",
        "flowId",
        "flowRevision",
        "trigger",
        "labels",
        "state",
        "url",
    }
    assert (variables.get("body"), variables["parameters"]) == (body, {"n": ["1", "2"]})
    assert variables["headers"]["X-GitHub-Event"] == ["push"]
    assert not {"authorization", "cookie"} & set(map(str.lower, variables["headers"]))
    assert answer.labels["system.from"] == "trigger"


def test_a_wrong_key_tells_no_more_than_an_unknown_flow(api, server):
    server.set_secret(api.tenant, "HOOK", "from-a-secret")
    api.deploy(hooked(key='{{ secret("HOOK") }}-{{ flow.id }}'), named("broken", hooked(key="{{ nothing }}")))
    api.ok(f"POST {HOOK}/from-a-secret-flow")
    paths = ("flow/from-a-secret", "flow/from-a-secret-flöw", "nobody/k", "broken/k")
    assert {api.refused(f"POST /executions/webhook/test/{each}", 404) for each in paths} == {
        "Not Found: Webhook not found"
    }


def test_a_webhooks_conditions_inputs_and_labels(api):
    properties = """inputs: {count: "{{ trigger.body.count }}"}, labels: {by: "{{ trigger.body.by }}"},
      conditions: [{type: Expression, expression: "{{ trigger.body.by != 'bot' }}"}]"""
    api.deploy(hooked(properties, f"inputs: [{{id: count, type: INT}}]\n{HELLO}"))
    api.refused(f"POST {HOOK}/k", 409, json={"count": 1, "by": "bot"})
    assert "`count`" in api.refused(f"POST {HOOK}/k", 409, json={"count": "x", "by": "ann"})
    started = api.execution(api.ok(f"POST {HOOK}/k", json={"count": "3", "by": "ann"})["id"])
    assert (started["inputs"], started.labels["by"]) == ({"count": 3}, "ann")


@pytest.mark.parametrize("flow", [hooked("disabled: true"), "disabled: true\n" + hooked()])
def test_a_disabled_webhook_starts_nothing(api, flow):
    api.deploy(flow)
    api.refused(f"POST {HOOK}/k", 409)


def test_a_head_request_starts_nothing(api):
    api.deploy(hooked())
    assert api.head(f"{HOOK}/k").status_code == 405
    started = api.ok(f"GET {HOOK}/k")["id"]
    assert [each["id"] for each in api.search("", 1)] == [started]


def test_a_new_webhook_whose_when_does_not_hold_answers_with_no_content(api):
    api.deploy(hooked("when: '{{ trigger.body.go }}'"))
    assert [api.ok(f"POST {HOOK}/k", 204, json=body) for body in ({"go": 0}, {})] == [None, None]
    assert api.ok(f"POST {HOOK}/k", json={"go": 1})["id"]
    assert api.ok("GET /flows/test/flow")["dialect"] == "2.0"


@pytest.mark.parametrize(
    ("fetch_type", "sent", "template", "wanted"),
    [
        ("STORE", {"content": b"a,b"}, "read(trigger.uri)", "a,b"),
        ("NONE", {"content": b"a,b"}, "trigger.body ?? 'none'", "none"),
        ("FETCH", {"content": b"\x80\x81\x82"}, "trigger.body", "gIGC"),
        (
            "FETCH",
            {"data": {"note": "hi"}, "files": {"table": ("t.csv", b"a,b")}},
            "trigger.formFields.note[0] ~ trigger.parts[0].filename ~ read(trigger.parts[0].uri)",
            "hit.csva,b",
        ),
    ],
)
def test_a_new_webhook_takes_files(api, fetch_type, sent, template, wanted):
    api.deploy(
        hooked(
            f"fetchType: {fetch_type}", f'tasks: [{{id: a, type: Return, format: "{{{{ {template} }}}}"}}]'
        )
    )
    assert api.end(api.ok(f"POST {HOOK}/k", **sent)["id"]).values("a") == [wanted]


def test_validate_knows_just_the_variables_that_each_kind_of_trigger_gives(api):
    hooks = "{id: a, type: Webhook, key: FETCH}, {id: b, type: Webhook, key: STORE, fetchType: STORE}"
    listener = "{id: c, type: Flow, dependsOn: [{flowId: caller}]}"
    triggers = f"triggers: [{hooks}, {listener}, {{id: d, type: Schedule, cron: 0 0 1 1 *}}]"
    api.deploy(f"dialect: '2.0'\ndescription: It reads lastTaskId\n{triggers}\n{HELLO}")
    steps = "{id: call, type: Subflow, flowId: flow}, {id: bad, type: Fail}"
    loop = f"{{id: each, type: ForEach, values: [x], allowFailure: true, tasks: [{steps}]}}"
    api.run(f"id: caller\ntasks: [{loop}]\noutputs: [{{id: o, type: STRING, value: x}}]")
    for key, sent in (("FETCH", "content"), ("FETCH", "files"), ("STORE", "content")):
        api.ok(f"POST {HOOK}/{key}", **{sent: {"f": b"x"} if sent == "files" else b"x"})
    backfill = {"start": "2020-01-01T00:00:00Z", "end": "2020-01-02T00:00:00Z"}
    api.ok(
        "PUT /triggers", json={"namespace": "test", "flowId": "flow", "triggerId": "d", "backfill": backfill}
    )
    given = defaultdict(set)
    for trigger in (each["trigger"] for each in api.search("flowId=flow", total=6)):
        given[trigger["type"].rpartition(".")[2].lower()] |= trigger["variables"].keys()
    assert given == {kind: set(names) for kind, names in TRIGGER_VARIABLES.items() if names}


def test_a_webhook_that_waits(api):
    api.deploy(hooked("wait: true", FAILS))
    assert api.ok(f"POST {HOOK}/k", 500)["state"]["current"] == "FAILED"
    outputs = "outputs: [{id: length, type: INT, value: '{{ trigger.body.text | length }}'}]\n"
    properties = "wait: true, returnOutputs: true, responseCode: '{{ trigger.body.code }}'"
    api.deploy(outputs + hooked(properties))
    assert api.ok(f"POST {HOOK}/k", 201, json={"code": 201, "text": "x" * 2_000_000}) == {"length": 2_000_000}
    assert api.ok(f"POST {HOOK}/k", 204, json={"code": 204, "text": ""}) is None
    assert "responseCode" in api.refused(f"POST {HOOK}/k", 500, json={"code": 7, "text": ""})


def test_a_redelivered_webhook_runs_once(api):
    api.deploy(hooked())
    assert (
        len({api.ok(f"POST {HOOK}/k", headers={"Idempotency-Key": "delivery-1"})["id"] for _ in range(2)})
        == 1
    )


def test_a_schedule_can_be_found_and_disabled(api):
    api.deploy(SCHEDULED + HELLO)
    assert api.ok("PUT /triggers", json=DAILY | {"disabled": True})["disabled"]
    [found] = api.ok("GET /triggers/search?filters[triggerId][EQUALS]=daily")["results"]
    assert found["abstractTrigger"]["cron"] == "0 0 1 1 *"
    assert found["triggerContext"]["nextExecutionDate"].endswith("-01-01T00:00:00.000000Z")
    listed = api.ok("GET /triggers/test/flow")["results"]
    assert [(each["triggerId"], each["disabled"]) for each in listed] == [("daily", True), ("hook", False)]
    api.refused("PUT /triggers", 404, json=DAILY | {"triggerId": "nobody"})
    api.refused("POST /triggers/test/flow/daily/unlock", 409)
    api.refused("PUT /triggers/backfill/pause", 409, json=DAILY)
    api.refused("PUT /triggers", 422, json=DAILY | {"backfill": {"start": "2999-01-01T00:00:00Z"}})


def test_a_backfill_can_be_paused_unlocked_and_dropped(api):
    def dates(total):
        return [
            each["trigger"]["variables"]["date"][:4] for each in api.search("sort=state.startDate:asc", total)
        ]

    api.deploy(SCHEDULED + PAUSES)
    backfill = {
        "start": "2020-01-01T00:00:00Z",
        "end": "2024-01-01T00:00:00Z",
        "inputs": {"region": "us"},
        "labels": [{"key": "why", "value": "late"}],
    }
    api.ok("PUT /triggers", json=DAILY | {"backfill": backfill})
    [first] = api.search(total=1)
    assert (first["inputs"], first.labels["why"]) == ({"region": "us"}, "late")

    state = api.ok("GET /triggers/test/flow")["results"][0]
    assert state["executionId"] == first["id"]
    assert api.ok("PUT /triggers", json=state) == state  # sending it back does not start it over
    assert api.ok("PUT /triggers/backfill/pause", json=state)["backfill"]["paused"]
    assert "executionId" not in api.ok("POST /triggers/test/flow/daily/unlock")
    assert dates(1) == ["2020"]
    api.ok("PUT /triggers/backfill/unpause", json=state)
    assert dates(2) == ["2020", "2021"]
    assert "backfill" not in api.ok("POST /triggers/backfill/delete", json=state)
