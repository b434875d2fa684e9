"""`http.SseRequest` and `metric.Publish`."""

from decimal import Decimal

import pytest

from tests.support.http_server import answering

STREAM = (
    ': hello\nevent: delta\nid: 1\nretry: 1500\ndata: {"text": "a",\ndata: "n": 0.12345678901234567890}\n\n'
    "event: no data\n\n"
    'data:{"text": "é"}\n\n'
    "data:  [DONE]\n\n"
)
EVENTS = [
    {"data": {"text": "a", "n": Decimal("0.12345678901234567890")}, "comment": "hello", "name": "delta"}
    | {"id": "1", "retry": 1.5},
    {"data": {"text": "é"}},
    {"data": " [DONE]"},
]


def request(worker, stream=STREAM, status=200, **properties):
    with answering((status, stream, {"Content-Type": "text/event-stream"})) as server:
        options = {"proxy": {"type": "DIRECT"}, "enabledTcpExtendedKeepAlive": False}
        return worker.run("core.http.SseRequest", uri=server.url, options=options, **properties)


@pytest.mark.parametrize(("mark", "line_end"), [("", "\n"), ("\ufeff", "\r\n"), ("", "\r")])
def test_events_are_read_with_any_line_end(worker, mark, line_end):
    outputs = request(worker, mark + STREAM.replace("\n", line_end)).outputs
    assert (outputs["events"], outputs["size"], worker.metrics[0].value) == (EVENTS, 3, 3)


@pytest.mark.parametrize("rest", ["data: cut\n", "data: cu"])
def test_an_unfinished_event_is_left_out_with_a_warning(worker, rest):
    assert request(worker, f"data: 1\n\n{rest}").outputs["events"] == [{"data": 1}]
    assert "in the middle of an event" in worker.messages("WARN")[0]


def test_the_texts_that_jq_finds_are_joined(worker):
    outputs = request(worker, concatJqExpression=".data.text # a comment", failedOnMissingJq=False).outputs
    assert (outputs["result"], "events" in outputs) == ("aé", False)
    assert "no text for event 3" in request(worker, concatJqExpression=".data.text").error
    assert "jq program failed" in request(worker, concatJqExpression="..x.", failedOnMissingJq=False).error


def test_a_refusal_fails_the_task(worker):
    assert "status 401: who?" in request(worker, "who?", 401).error


def test_metrics_are_published(worker):
    metrics = [
        {"type": "counter", "name": "rows", "value": "{{ 1 + 1 }}", "tags": {"name": "x"}},
        {"type": "timer", "name": "took", "value": "PT1.5S", "description": "How long"},
        {"type": "gauge", "name": "depth", "value": -0.5},
    ]
    worker.outputs("core.metric.Publish", metrics=metrics)
    assert worker.metrics == [
        ("counter", "rows", 2, {"name": "x"}),
        ("timer", "took", 1500, {}),
        ("gauge", "depth", -0.5, {}),
    ]


@pytest.mark.parametrize(
    ("bad", "error"), [({"value": "PT1S"}, "a number"), ({"name": "x" * 3000}, "at most")]
)
def test_no_metric_is_published_if_one_is_wrong(worker, bad, error):
    good = {"type": "counter", "name": "rows", "value": 1}
    assert error in worker.error("core.metric.Publish", metrics=[good, good | bad])
    assert worker.metrics == []
