import socket
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import partial
from types import SimpleNamespace
from urllib.parse import quote

import pytest
from redis import Redis, RedisError

from streams.tasks.files.rows import read_rows
from tests.support.servers import PASSWORD, redis_server
from tests.tasks.families.deliveries import Attempt

REDIS = "io.kestra.plugin.redis."
LOGIN = quote(PASSWORD, safe="")


@pytest.fixture(scope="module")
def ports():
    with redis_server() as started:
        yield started


@pytest.fixture
def redis(worker, ports):
    common = {"url": f"redis://:{LOGIN}@127.0.0.1:{ports[0]}/2", "key": "k"}

    def call(method, name, **more):
        return getattr(worker, method)(REDIS + name, common, **more)

    with Redis("127.0.0.1", ports[0], 2, PASSWORD) as client:
        client.flushall()
        yield SimpleNamespace(
            outputs=partial(call, "outputs"),
            error=partial(call, "error"),
            attempt=lambda name, more: Attempt(worker, REDIS + name, common | more),
            rows=lambda outputs: list(read_rows(worker.context(), outputs["uri"])),
            client=client,
        )


def test_a_value_comes_back_as_it_was_set(redis):
    assert redis.outputs("string.Get") == {"key": "k"}
    assert "no key 'k'" in redis.error("Get", failedOnMissing=True)
    redis.outputs("string.Set", value="naïve\n")
    assert redis.outputs("string.Get") == {"key": "k", "data": "naïve\n"}
    value = {"id": 2**70, "price": Decimal("1.50"), "none": None}
    assert redis.outputs("string.Set", value=value, serdeType="JSON", get=True) == {"oldValue": "naïve\n"}
    assert redis.outputs("string.Get", serdeType="JSON")["data"] == value
    assert "not JSON" in redis.error("string.Set", value="{", serdeType="JSON")
    redis.client.set("k", b"\xff\x00")
    assert redis.outputs("string.Get")["data"] == "/wA="


def test_the_options_of_set(redis):
    redis.outputs("string.Set", value="a", options={"mustExist": True})
    assert redis.outputs("string.Ttl")["ttl"] == -2
    redis.outputs("string.Set", value="b", options={"mustNotExist": True, "expirationDuration": "PT1H"})
    redis.outputs("string.Set", value="c", options={"mustNotExist": True})
    assert redis.client.get("k") == b"b"
    redis.outputs("string.Set", value="d", options={"keepTtl": True})
    assert 3000 < redis.outputs("string.Ttl")["ttl"] <= 3600
    end = datetime.now(UTC).replace(microsecond=0) + timedelta(days=1)
    redis.outputs("string.Set", value="e", options={"expirationDate": end.isoformat()})
    assert redis.client.expiretime("k") == end.timestamp()
    assert "excludes" in redis.error(
        "string.Set", value="f", options={"keepTtl": True, "expirationDuration": 1}
    )


def test_increment_and_delete(redis):
    assert redis.outputs("string.Increment", amount=2**62)["value"] == 2**62
    assert redis.outputs("string.Increment")["value"] == 2**62 + 1
    assert redis.outputs("string.Increment", key="f", amount="0.5")["value"] == 0.5
    assert redis.outputs("string.Increment", key="f", options={"expirationDuration": "PT1H"})["value"] == 1.5
    assert redis.client.ttl("f") > 0
    assert redis.outputs("string.Delete", keys=["k", "none"]) == {"count": 1}
    assert "only 1 of the 2" in redis.error("string.Delete", keys=["f", "k"], failedOnMissing=True)


def test_a_pop_takes_no_more_than_it_is_asked_for(redis, worker):
    assert redis.outputs("list.ListPush", from_=["a", "b", "c"], batchSize=2) == {"count": 3}
    assert redis.outputs("list.ListPush", from_='["d"]') == {"count": 1}
    assert redis.rows(redis.outputs("list.ListPop", maxRecords=3, count=2)) == ["d", "c", "b"]
    assert redis.rows(redis.outputs("list.ListPop", maxDuration="PT1M")) == ["a"]
    assert redis.outputs("list.ListPop", maxRecords=1)["count"] == 0 and not redis.client.keys()
    redis.outputs("list.ListPush", from_=worker.store("{n:1.50}\n" * 2500), serdeType="JSON")
    popped = redis.outputs("list.ListPop", maxRecords=9999, serdeType="JSON")
    assert redis.rows(popped) == [{"n": Decimal("1.50")}] * 2500


def test_a_failure_pushes_nothing_and_takes_nothing(redis):
    assert "not JSON" in redis.error("list.ListPush", from_=["1", "2", "x"], serdeType="JSON", batchSize=1)
    redis.client.rpush("k", "1", "x", "3")
    assert "not JSON" in redis.error("list.ListPop", maxRecords=2, serdeType="JSON")
    assert (redis.client.lrange("k", 0, -1), redis.client.keys()) == ([b"1", b"x", b"3"], [b"k"])
    redis.client.set("k", "text")
    assert "WRONGTYPE" in redis.error("list.ListPush", from_=["a"])


@pytest.mark.parametrize("kept", [False, True])
def test_a_pop_whose_worker_is_lost_gives_the_same_values_once(redis, kept):
    redis.client.rpush("k", "a", "b", "c")
    attempt = redis.attempt("list.ListPop", {"maxRecords": 2})
    attempt.lose(1, kept=kept)
    assert redis.rows(attempt.deliver().outputs) == redis.rows(attempt.deliver().outputs) == ["a", "b"]
    assert (redis.client.lrange("k", 0, -1), redis.client.keys()) == ([b"c"], [b"k"])


def test_a_pop_that_loses_its_connection_at_the_end_still_gives_its_values(redis, monkeypatch):
    def hang_up(*_):
        raise RedisError("Connection closed by server.")

    redis.client.rpush("k", "a", "b")
    monkeypatch.setattr("streams.tasks.families.redis.lists._give_back", hang_up)
    assert redis.rows(redis.outputs("list.ListPop", maxRecords=2)) == ["a", "b"]


@pytest.mark.parametrize(("name", "count"), [("list.ListPush", Redis.llen), ("string.Increment", Redis.get)])
@pytest.mark.parametrize(
    ("at_note", "kept", "state", "effects"),
    [(1, False, "SUCCESS", 1), (1, True, "FAILED", 0), (2, False, "FAILED", 1), (2, True, "SUCCESS", 1)],
)
def test_a_change_whose_worker_is_lost_is_never_made_twice(redis, name, count, at_note, kept, state, effects):
    attempt = redis.attempt(name, {"from": ["a"]})
    attempt.lose(at_note, kept=kept)
    outcome = attempt.deliver()
    assert (outcome.state, int(count(redis.client, "k") or 0)) == (state, effects)
    assert state == "SUCCESS" or "may have committed, and Redis keeps no record" in outcome.error


def test_urls(redis, ports):
    redis.client.set("k", "v")
    plain, tls = (f"127.0.0.1:{port}" for port in ports)
    for url in (f"redis://{LOGIN}@{plain}?database=2", f"rediss://default:{LOGIN}@{tls}/2?verifyPeer=NONE"):
        assert redis.outputs("string.Get", url=url)["data"] == "v"
    assert "CERTIFICATE_VERIFY_FAILED" in redis.error("string.Get", url=f"rediss://:{LOGIN}@{tls}")
    assert "invalid username-password" in redis.error("string.Get", url=f"redis://:wrong@{plain}")
    for url in (f"redis://:{PASSWORD}@{plain}", "unix:///nothing.sock", plain):
        assert redis.error("string.Get", url=url).startswith("`url` must be of the form")


def test_a_kill_stops_the_wait_for_a_silent_server(worker):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url, callers = f"redis://127.0.0.1:{silent.getsockname()[1]}", []
        outcome = worker.cancel_when(
            lambda: not callers.append(silent.accept()[0]), REDIS + "Get", url=url, key="k"
        )
        callers[0].close()
    assert outcome.error == "the task was cancelled"
