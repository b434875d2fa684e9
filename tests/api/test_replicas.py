"""Two API replicas on real Kafka."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import pytest

from streams.api.app import Api
from streams.api.auth.access import Access
from streams.api.limits import REPLY_SECONDS
from streams.history import History
from streams.installation import Installation
from streams.runtime.kafka.broker import LocalBroker, free_port
from streams.runtime.kafka.cluster import Cluster
from streams.runtime.kafka.log import KafkaLog
from tests.support.api import Caller, serving
from tests.support.engine import KafkaEngine
from tests.support.flows import HELLO, SLEEPS
from tests.support.waiting import until


@contextmanager
def replica_beside(engine):
    """Its history is never written, so all that it shows comes from Kafka."""
    with ExitStack() as stack:
        log = KafkaLog(engine.log.cluster)
        installation = stack.enter_context(
            closing(Installation(log, engine.settings, engine.installation.services))
        )
        history = stack.enter_context(closing(History("sqlite://")))
        history.migrate()
        url = stack.enter_context(serving(Api(installation, history, Access())))
        yield stack.enter_context(Caller(url, "main"))


def test_what_one_replica_has_acknowledged_the_other_shows(cluster, tmp_path):
    with (
        KafkaEngine(tmp_path, cluster) as engine,
        replica_beside(engine) as one,
        replica_beside(engine) as two,
    ):
        engine.until(lambda: engine.replica.ready)
        for revision in range(1, 7):
            one.deploy(f"description: r{revision}\n{SLEEPS}")
            assert two.ok("GET /flows/test/flow")["revision"] == revision
            started = two.start()
            assert one.execution(started["id"])["flowRevision"] == revision
            one.ok(f"POST /executions/{started['id']}/pause")
            assert two.execution(started["id"]).state == "PAUSED"
            with ThreadPoolExecutor(2) as pool:
                resumes = [
                    pool.submit(each.post, f"/executions/{started['id']}/resume") for each in (one, two)
                ]
                assert sorted(each.result().status_code for each in resumes) == [204, 409]
                repeats = [
                    pool.submit(each.start, headers={"Idempotency-Key": str(revision)}) for each in (one, two)
                ]
                assert len({each.result()["id"] for each in repeats}) == 1
            one, two = two, one
        one.ok("DELETE /flows/test/flow", 204)
        two.refused("POST /executions/test/flow", 404)


def is_back(answer):
    print(answer.text[:200])  # pytest shows it on a failure
    return answer.is_success


@pytest.mark.timeout(300)
def test_with_the_broker_down_the_answer_is_503_until_it_is_back(tmp_path):
    with (
        LocalBroker(tmp_path / "kafka", free_port()) as broker,
        KafkaEngine(tmp_path, Cluster(broker.address), partitions=1) as engine,
        replica_beside(engine) as api,
    ):
        engine.until(lambda: engine.replica.ready)
        ended = api.run(HELLO)["id"]
        broker.stop()
        routes = ["POST /executions/test/flow", f"GET /executions/{ended}", "DELETE /flows/test/flow"] * 20
        with ThreadPoolExecutor(len(routes)) as pool:
            # A caller with less patience than the wait for a reply still gets its answer.
            answers = pool.map(lambda route: api.request(*route.split(), timeout=REPLY_SECONDS - 1), routes)
            assert {(each.status_code, each.headers["retry-after"]) for each in answers} == {(503, "1")}
        api.refused("PUT /namespaces/test/kv/key", 503, content="needs its audit entry")
        api.refused("GET /namespaces/test/kv/key", 404)
        broker.start()
        until(lambda: is_back(api.get(f"/executions/{ended}")), lambda: time.sleep(0.5))
        assert api.start(wait=True).state == "SUCCESS"
        engine.until(lambda: len(engine.ids("flow")) >= 2)
        assert len(engine.ids("flow")) == 2
