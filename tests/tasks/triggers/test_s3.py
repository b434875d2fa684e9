"""The S3 trigger against SeaweedFS."""

import json
import re
from base64 import b64encode
from hashlib import blake2b

import pytest

from streams.tasks.families.s3.connection import Connection
from streams.tasks.families.s3.removal import Removal
from streams.tasks.triggers import s3
from tests.support.watching import flow_with

READ = [
    {"id": "read", "type": "Return", "format": "{% for o in trigger.objects %}{{ read(o.uri) }};{% endfor %}"}
]


@pytest.fixture
def bucket(seaweed):
    return Bucket(seaweed)


class Bucket:
    def __init__(self, service):
        self.service = service
        self.name = service.new_bucket()
        self.store = service.store(self.name)

    def put(self, *keys, content=None):
        for key in keys:
            self.store.put(key, (content or key).encode())

    def keys(self):
        return [each["path"] for each in self.store.list().collect()]

    def contents(self):
        keys = self.keys()
        return {key: bytes(self.store.get(key).bytes()).decode() for key in keys}

    def flow(self, **more):
        trigger = {"type": "io.kestra.plugin.aws.s3.Trigger", "bucket": self.name, "interval": "PT0.1S"}
        return flow_with(trigger | self.service.properties | more, tasks=READ)


def changes(engine, count):
    return [[(each["key"], each["changeType"]) for each in fired["objects"]] for fired in engine.fired(count)]


@pytest.mark.parametrize("limit", ["maxFiles", "maxKeys"])
def test_objects_that_stay_fire_once_for_each_version_a_few_at_a_time(engine, bucket, limit):
    bucket.put("in/a.csv", "in/b.csv", "in/c.csv", "in/notes.txt", "in/deep/d.csv", "other/e.csv")
    engine.add_triggers()
    engine.deploy(bucket.flow(action="NONE", prefix="in/", delimiter="/", regexp=r".*\.csv", **{limit: 2}))
    assert changes(engine, 2) == [[("in/a.csv", "CREATE"), ("in/b.csv", "CREATE")], [("in/c.csv", "CREATE")]]
    bucket.put("in/b.csv", content="changed")
    engine.fired(3)
    engine.let_poll()
    assert changes(engine, 3)[2:] == [[("in/b.csv", "UPDATE")]]
    assert [engine.end(each).values("read") for each in engine.ids("flow")] == [
        ["in/a.csv;in/b.csv;"],
        ["in/c.csv;"],
        ["changed;"],
    ]


@pytest.mark.parametrize("more", [{}, {"stateKey": "own"}])
def test_objects_that_kestra_has_seen_do_not_fire_again(engine, bucket, more):
    bucket.put("changed", "new", "same")
    etags = {"same": bucket.store.head("same")["e_tag"], "changed": '"old"', "gone": '"old"'}
    state = json.dumps([{"uri": f"s3://{bucket.name}/{key}", "version": etag} for key, etag in etags.items()])
    store, key = engine.installation.services.key_values, more.get("stateKey", "test_flow_watch")
    store.set("main", "test", key, state, description="trigger state")
    engine.add_triggers()
    engine.deploy(bucket.flow(action="NONE", **more))
    assert changes(engine, 1) == [[("changed", "UPDATE"), ("new", "CREATE")]]
    bucket.put("same", content="changed")
    assert changes(engine, 2)[1:] == [[("same", "UPDATE")]]


def test_on_update_passes_over_new_objects(engine, bucket):
    bucket.put("a", "b")
    engine.add_triggers()
    engine.deploy(bucket.flow(action="NONE", on="UPDATE"))
    engine.let_poll(times=1)
    bucket.put("b", content="changed")
    assert changes(engine, 1) == [[("b", "UPDATE")]]


def test_a_move_within_the_watched_prefix_fires_no_more_and_loses_nothing(engine, bucket):
    bucket.put("a.csv")
    engine.add_triggers()
    engine.deploy(bucket.flow(action="MOVE", moveTo={"key": "done/"}))
    engine.until(lambda: bucket.keys() == ["done/a.csv"])
    engine.let_poll()
    assert (changes(engine, 1), bucket.keys()) == ([[("a.csv", "CREATE")]], ["done/a.csv"])


@pytest.mark.parametrize("prefix", ["in/", "in"])
def test_a_move_keeps_objects_of_one_name_apart(engine, bucket, prefix):
    bucket.put("in/eu/orders.csv", "in/us/orders.csv", "in/orders.csv")
    bucket.put("done/orders.csv", content="yesterday's")
    engine.add_triggers()
    engine.deploy(bucket.flow(action="MOVE", prefix=prefix, moveTo={"key": "done"}))
    engine.until(lambda: bucket.keys()[-1].startswith("done/"))
    [spare] = [key for key in bucket.contents() if re.fullmatch(r"done/orders\.\d{8}T\d{6}Z-\w{8}\.csv", key)]
    assert bucket.contents() == {
        "done/eu/orders.csv": "in/eu/orders.csv",
        "done/us/orders.csv": "in/us/orders.csv",
        "done/orders.csv": "yesterday's",
        spare: "in/orders.csv",
    }


def test_a_move_yields_to_a_writer_that_comes_between_its_look_and_its_copy(engine, bucket, monkeypatch):
    def call(connection, operation, **options):
        if options["Key"] == "done/a":
            bucket.put("done/a", content="another's")
        return real(connection, operation, **options)

    real = Connection._call
    monkeypatch.setattr(Connection, "_call", call)
    bucket.put("in/a")
    engine.add_triggers()
    engine.deploy(bucket.flow(action="MOVE", prefix="in/", moveTo={"key": "done"}))
    engine.until(lambda: bucket.keys()[-1] != "in/a")
    assert list(bucket.contents().values()) == ["another's", "in/a"]


def test_a_move_that_failed_after_its_copy_leaves_one_object(engine, bucket, monkeypatch):
    bucket.put("a")
    with monkeypatch.context() as patch:
        patch.setattr(Connection, "delete", lambda *_: 1 / 0)
        engine.add_triggers()
        engine.deploy(bucket.flow(action="MOVE", moveTo={"key": "done"}))
        engine.error()
    engine.until(lambda: bucket.keys() == ["done/a"])
    assert (bucket.contents(), changes(engine, 1)) == ({"done/a": "a"}, [[("a", "CREATE")]])


def test_a_move_onto_itself_is_refused_before_it_fires(engine, bucket):
    bucket.put("in/a")
    engine.add_triggers()
    engine.deploy(bucket.flow(action="MOVE", prefix="in/", moveTo={"key": "in"}))
    assert "change `moveTo.key`" in engine.error()
    assert (bucket.keys(), engine.ids("flow")) == (["in/a"], [])


def test_the_cursor_is_the_one_that_the_first_release_made_from_obstores_listing(engine, bucket):
    def digest(text):
        return b64encode(blake2b(text.encode(), digest_size=9).digest()).decode()

    bucket.put("día 1/a+b%20.csv")
    [found] = bucket.store.list().collect()
    engine.add_triggers()
    engine.deploy(bucket.flow(action="NONE"))
    engine.fired(1)
    version = f"{found['e_tag']} {found['last_modified']}"
    assert engine.cursor().value["seen"] == digest(found["path"])[:10] + digest(version)[:6]


def test_a_move_to_another_bucket(engine, bucket):
    archive = Bucket(bucket.service)
    bucket.put("in/a.csv")
    engine.add_triggers()
    engine.deploy(bucket.flow(action="MOVE", prefix="in/", moveTo={"bucket": archive.name, "key": "2030"}))
    engine.until(lambda: bucket.keys() == [])
    assert archive.store.get("2030/a.csv").bytes() == b"in/a.csv"


def test_a_failure_between_the_start_and_the_delete_starts_nothing_twice(engine, bucket, monkeypatch):
    bucket.put("a")
    with monkeypatch.context() as patch:
        patch.setattr(Removal, "take", lambda *_, **__: 1 / 0)
        engine.add_triggers()
        engine.deploy(bucket.flow(action="DELETE"))
        assert "ZeroDivisionError" in engine.error()
        assert bucket.keys() == ["a"]
    engine.until(lambda: bucket.keys() == [])
    engine.let_poll()
    assert changes(engine, 1) == [[("a", "CREATE")]]
    bucket.put("a")
    assert changes(engine, 2) == [[("a", "CREATE")]] * 2


def test_a_wrong_key_and_too_many_objects_are_named(engine, bucket, monkeypatch):
    monkeypatch.setattr(s3, "REMEMBERED_MAX", 1)
    bucket.put("a", "b")
    engine.add_triggers()
    engine.deploy(
        bucket.flow(action="NONE", secretKeyId="wrong") | {"id": "wrong"}, bucket.flow(action="NONE")
    )
    assert "SignatureDoesNotMatch" in engine.error("wrong")
    assert "Narrow `prefix`" in engine.error()


def test_minios_trigger_is_the_same(engine, bucket):
    bucket.put("a.csv")
    trigger = {"type": "io.kestra.plugin.minio.Trigger", "bucket": bucket.name, **bucket.service.properties}
    trigger["endpoint"] = trigger.pop("endpointOverride")
    engine.add_triggers()
    engine.deploy(flow_with(trigger | {"interval": "PT0.1S", "action": "DELETE"}, tasks=READ))
    assert changes(engine, 1) == [[("a.csv", "CREATE")]]
    engine.let_poll()
    assert bucket.keys() == []
