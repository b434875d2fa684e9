"""One `dev` process, as its metrics, log and traces show it."""

import json
import re
import time
from contextlib import ExitStack
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from types import SimpleNamespace
from uuid import uuid4

import httpx
import pytest
import yaml
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from streams.ops.metrics import ClusterMetrics, ReplicaMetrics
from streams.runtime.errors import Unavailable
from streams.runtime.kafka.broker import free_port
from streams.runtime.topics import shipped_topics
from tests.support.api import Caller
from tests.support.command import await_output, await_ready, called
from tests.support.flows import FAILS, calling, named
from tests.support.processes import HEADRACE, Processes
from tests.support.programs import program
from tests.support.shared import CHECKOUT
from tests.support.waiting import until
from tests.system.helm.chart import CHART, EXAMPLES, of_kind, render

INSTALLATION = "default/test"
TRACE, CALLER = "0af7" * 8, "b7ad" * 4
BUSY = """
id: busy
concurrency: {limit: 1}
tasks:
  - {id: block, type: Sequential, tasks: [{id: nap, type: Sleep, duration: PT0.3S}]}
  - {id: job, type: Write, content: x}
"""
ALERTS = yaml.safe_load((CHART / "files/alerts.yaml").read_text())["groups"][0]["rules"]


def invented(scrapes):
    """The samples of an installation that is well, and of one with every trouble at once."""
    well_and_ill = {
        "oldest_unread_seconds": (100, 4 * 86_400),
        "retention_seconds": (7 * 86_400, 7 * 86_400),
        'ready_replicas role="executor"': (1, 0),
        'ready_replicas role="trigger"': (1, 1 if scrapes < 3 else None),
        "kafka_up": (1, 0),
        "waiting_jobs": (0, 3),
        "slots": (0, 0),
        "failing_triggers": (0, 1),
        "access_file_wrong": (0, 1),
        "dead_letters_total": (7, scrapes),
        "dead_letters_waiting": (7, 0),
        "events_expired_total": (7, scrapes),
        "aborts_total": (7, 100 * scrapes),
        'timer_lateness_seconds_bucket le="1.0"': (scrapes, 0),
        'timer_lateness_seconds_bucket le="10.0"': (scrapes, scrapes),
        'timer_lateness_seconds_bucket le="+Inf"': (scrapes, scrapes),
        "restoring_partitions": (0, 1),
        "stalled_partitions": (0, 1),
    }
    for series, amounts in well_and_ill.items():
        for state, amount in zip(("well", "ill"), amounts, strict=True):
            if amount is not None:
                yield state, series, amount


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        assert self.path == "/v1/traces"
        request = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.spans += (span for each in request.resource_spans for span in each.scope_spans[0].spans)
        self.send_response(200)
        self.end_headers()

    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.server.scrapes += 1
        for state, series, amount in invented(self.server.scrapes):
            name, _, labels = series.partition(" ")
            self.wfile.write(f'headrace_{name}{{installation="{state}",{labels}}} {amount}\n'.encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def dev(tmp_path_factory, broker):
    folder, port = tmp_path_factory.mktemp("dev"), free_port()
    with ExitStack() as stack:
        receiver = stack.enter_context(HTTPServer(("127.0.0.1", 0), Receiver))
        receiver.spans, receiver.scrapes = [], 0
        Thread(target=receiver.serve_forever).start()
        stack.callback(receiver.shutdown)
        env = {
            "HEADRACE_KAFKA": broker.address,
            "HEADRACE_PREFIX": f"monitored{uuid4().hex[:8]}.",
            "HEADRACE_LOG_FORMAT": "json",
            "HEADRACE_OTLP_ENDPOINT": f"http://127.0.0.1:{receiver.server_port}",
            "OTEL_BSP_SCHEDULE_DELAY": "100",
        }
        called("topics", "apply", "--partitions", 1, env=env)
        processes = stack.enter_context(Processes(folder))
        process = processes.start(HEADRACE, "dev", "--data-dir", folder, "--port", port, env=env)
        await_ready(processes, process, port)
        api = stack.enter_context(Caller(f"http://127.0.0.1:{port}"))
        api.deploy(BUSY, named("fails", FAILS), named("child"), calling("parent", "child"))
        busy = [api.start("busy", headers={"traceparent": f"00-{TRACE}-{CALLER}-01"}), api.start("busy")]
        ran = {name: api.start(name, wait=True) for name in ("fails", "parent")}
        ran["busy"], _ = (api.end(each["id"]) for each in busy)
        yield SimpleNamespace(
            api=api,
            ran=ran,
            spans=receiver.spans,
            addresses=[f"127.0.0.1:{each}" for each in (port, receiver.server_port)],
            log=lambda: processes.output(process),
        )


@pytest.fixture(scope="module")
def samples(dev):
    def scrape():
        text = dev.api.get(f"{dev.api.url}/metrics").text
        found = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
        # The dispatcher commits, and so counts its jobs, some seconds after it has sent them.
        counts = [value(found, f"{name}_seconds_count") for name in ("execution_duration", "job_wait")]
        return value(found, "slots") and value(found, "pool_limit") and counts == [5, 2] and found

    dev.api.ok("PUT /pools/mail", json={"limit": 3})
    return until(scrape)


def value(samples, name, **labels):
    return sum(
        it.value for it in samples if it.name == f"headrace_{name}" and labels.items() <= it.labels.items()
    )


@pytest.fixture(scope="module")
def chart():
    objects = render(EXAMPLES["strimzi"])
    [rules], scaled = of_kind(objects, "PrometheusRule").values(), of_kind(objects, "ScaledObject").values()
    panels = json.loads(of_kind(objects, "ConfigMap")["test-headrace-dashboard"]["data"]["headrace.json"])[
        "panels"
    ]
    drawn = [target["expr"] for panel in panels for target in panel["targets"]]
    return SimpleNamespace(
        rules=rules["spec"],
        drawn=[
            each.replace("$__rate_interval", "5m").replace("$installation", INSTALLATION) for each in drawn
        ],
        scaling=[each["spec"]["triggers"][0]["metadata"]["query"] for each in scaled],
    )


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory, dev, samples, chart):
    """It scrapes the process, and the receiver for what is invented."""
    folder, address = tmp_path_factory.mktemp("prometheus"), f"127.0.0.1:{free_port()}"
    targets = {"targets": dev.addresses, "labels": {"installation": INSTALLATION}}
    config = {
        "global": {"scrape_interval": "2s", "evaluation_interval": "1s"},
        "rule_files": ["rules.yaml"],
        "scrape_configs": [{"job_name": "headrace", "honor_labels": True, "static_configs": [targets]}],
    }
    (folder / "rules.yaml").write_text(yaml.safe_dump(chart.rules))
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    files = f"--config.file={folder}/config.yaml", f"--storage.tsdb.path={folder}/data"
    with (
        Processes(folder) as processes,
        httpx.Client(base_url=f"http://{address}", trust_env=False) as client,
    ):
        server = processes.start(program("prometheus"), *files, f"--web.listen-address={address}")
        await_output(processes, server, "Server is ready")

        def ask(query):
            answer = client.get("/api/v1/query", params={"query": query}, timeout=60)
            assert answer.is_success, answer.text
            return [(each["metric"], float(each["value"][1])) for each in answer.json()["data"]["result"]]

        yield lambda query, holds=bool: until(
            lambda: holds(found := ask(query)) and found, lambda: time.sleep(0.2)
        )


def test_the_metrics_count_what_ran(samples):
    assert value(samples, "executions_accepted_total") == 5
    assert value(samples, "execution_duration_seconds_count", state="FAILED") == 1
    assert (
        value(samples, "execution_duration_seconds_bucket", le="0.25", state="SUCCESS") <= 2
    )  # two have slept
    assert value(samples, "execution_duration_seconds_bucket", le="300.0") == 5
    assert value(samples, "queue_wait_seconds_count") == 5
    assert value(samples, "job_wait_seconds_count", group="default") == 2
    assert value(samples, "timer_lateness_seconds_count", agent="executor") >= 2
    assert value(samples, "slots", group="default") == 64
    assert value(samples, "retention_seconds", topic="execution-command") == 7 * 86_400
    assert value(samples, "partitions") == 4


def test_a_jobs_wait_ends_when_it_is_sent_and_not_at_the_later_commit(engine):
    metrics = ReplicaMetrics(engine.local.loops, lambda: True)
    engine.run("tasks: [{id: job, type: Write, content: x}]")
    engine.pass_time(60_000)
    found = [sample for family in metrics.collect() for sample in family.samples]
    assert (value(found, "job_wait_seconds_count"), value(found, "job_wait_seconds_sum")) == (1, 0)


def test_no_label_names_an_execution_and_only_a_pools_name_a_tenant(samples):
    ours = (each for each in samples if re.match("headrace_(?!pool_)", each.name))
    labels = {name for each in ours for name in each.labels}
    assert labels == {"agent", "topic", "group", "role", "state", "cause", "le"}


def test_a_pool_has_metrics_under_its_tenant(dev, samples):
    assert value(samples, "pool_limit", pool="mail", tenant=dev.api.tenant) == 3


def test_every_metric_that_a_query_names_is_exported(samples, chart):
    exported = {each.name: {*each.labels, "installation"} for each in samples}
    for query in [*chart.drawn, *chart.scaling, *(rule["expr"] for rule in ALERTS)]:
        names = re.findall(r"\b(?:headrace|process)_\w+", query)
        assert names and exported.keys() >= set(names), query
        kept = re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query)))
        assert all(exported[name].issuperset(kept) for name in names), query


def test_the_manual_has_every_alert_and_names_only_real_metrics(samples):
    operations, monitoring = (
        (CHECKOUT / "docs/guides" / name).read_text() for name in ("operations.md", "monitoring.md")
    )
    assert set(re.findall(r"`(Headrace\w+)`", operations)) == {rule["alert"] for rule in ALERTS}
    exported = {each.name.removesuffix("_count") for each in samples}
    exported.add("headrace_trigger_lag_records")  # It needs a Kafka trigger, which test_positions.py has.
    assert set(re.findall(r"`(headrace_\w+)", operations + monitoring)) <= exported


def test_the_manual_says_how_long_each_topic_keeps_data():
    rows = re.findall(
        r"^\| (`.+?`) \|.*\| (.+) \|$", (CHECKOUT / "docs/guides/operations.md").read_text(), re.MULTILINE
    )
    said = {name: span for names, span in rows for name in re.findall(r"`(.+?)`", names)}
    for name, topic in shipped_topics().items():
        assert name in said
        if topic.retention and said[name] != "Nothing personal":
            longest = topic.retention + min(topic.retention, timedelta(days=1))  # and one segment
            assert said[name].startswith(
                f"{longest.days} days" if longest.days else f"{longest.seconds // 3600} hours"
            )


def test_every_panel_has_something_to_draw(dev, prometheus, chart):
    prometheus("headrace_ready")
    dev.api.start("child")
    for query in chart.drawn:
        prometheus(query)


def test_jobs_without_a_worker_raise_an_alert_and_ask_for_replicas(dev, prometheus, chart):
    assert [prometheus(query) for query in chart.scaling] == [[({}, 0)]] * 2
    dev.api.deploy("tasks: [{id: a, type: Write, content: x, workerGroup: {key: reports}}]")
    for _ in range(3):
        dev.api.start()
    prometheus(chart.scaling[1], lambda found: found == [({}, 3)])
    [(alert, _)] = prometheus('ALERTS{alertname="HeadraceNoWorker"}')
    assert alert["group"] == "reports"


@pytest.mark.parametrize("rule", ALERTS, ids=lambda rule: rule["alert"])
def test_an_alert_tells_the_ill_installation_from_the_well(prometheus, rule):
    found = prometheus(
        rule["expr"].replace('=~".*"', '=~"well|ill"'), lambda found: any(each for each, _ in found)
    )
    assert {labels["installation"] for labels, _ in found} == {"ill"}


def test_the_trigger_role_is_missed_once_it_has_run(prometheus):
    [rule] = (each for each in ALERTS if each["alert"] == "HeadraceRoleDown")
    gone = ({"installation": "ill", "role": "trigger"}, 1)
    prometheus(rule["expr"], lambda found: gone in found)


def test_a_scrape_says_so_when_kafka_does_not_answer():
    def unanswered():
        raise Unavailable("timed out")

    assert generate_latest(ClusterMetrics(unanswered)).endswith(b"\nheadrace_kafka_up 0.0\n")


def test_every_line_of_the_log_is_json_and_a_failure_has_its_execution(dev):
    lines = [json.loads(line) for line in dev.log().splitlines()]
    [failure] = [line for line in lines if "executionId" in line]
    assert (
        failure.items() >= {"executionId": dev.ran["fails"]["id"], "flowId": "fails", "level": "INFO"}.items()
    )


def spans_of(dev, flow_id, count):
    """Those in the trace of that execution, by name."""

    def arrived():
        own = [each for each in dev.spans if dev.ran[flow_id]["id"] in str(each.attributes)]
        found = {each.name: each for each in dev.spans if own and each.trace_id == own[0].trace_id}
        return len(found) == count and found

    return until(arrived)


def parents(spans):
    names = {each.span_id: name for name, each in spans.items()}
    return {name: names.get(each.parent_span_id, each.parent_span_id.hex()) for name, each in spans.items()}


def test_an_execution_joins_its_callers_trace(dev):
    spans = spans_of(dev, "busy", 4)
    assert parents(spans) == {"test.busy": CALLER, "block": "test.busy", "nap": "block", "job": "test.busy"}
    assert spans["nap"].trace_id.hex() == TRACE
    assert spans["nap"].end_time_unix_nano - spans["nap"].start_time_unix_nano >= 300_000_000


def test_a_subflow_is_in_its_parents_trace_and_a_failure_is_marked(dev):
    expected = {"test.parent": "", "call": "test.parent", "test.child": "test.parent", "hello": "test.child"}
    assert parents(spans_of(dev, "parent", 4)) == expected
    failed = {name for name, each in spans_of(dev, "fails", 3).items() if each.status.code}
    assert failed == {"test.fails", "boom"}
