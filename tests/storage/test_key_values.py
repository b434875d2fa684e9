from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from streams.storage import KeyValues, StorageError
from streams.storage.key_values import MAX_KEY_LENGTH, MAX_VALUE_BYTES

START = datetime(2030, 1, 1, tzinfo=UTC)
HOUR = timedelta(hours=1)


@pytest.fixture
def clock():
    return SimpleNamespace(now=START)


@pytest.fixture
def store(files, clock):
    return KeyValues(files, lambda: clock.now)


@pytest.mark.parametrize(
    ("value", "type"),
    [("1", "STRING"), (1, "NUMBER"), (1.5, "NUMBER"), (True, "BOOLEAN"), ({"a": [None]}, "JSON")],
)
def test_a_value_keeps_its_type(store, value, type):
    store.set("main", "a", "k", value)
    entry = store.get("main", "a", "k")
    assert (entry.value, entry.type) == (value, type)


def test_each_write_is_a_revision(store, clock):
    store.set("main", "a", "k", 1, ttl=2 * HOUR, description="first")
    clock.now += HOUR
    updated = store.update("main", "a", "k", lambda old: old.value + 1)
    assert (updated.value, updated.revision, updated.created, updated.updated) == (2, 2, START, clock.now)
    assert (updated.expires, updated.description) == (START + 2 * HOUR, "first")
    replaced = store.set("main", "a", "k", "P1D", type="DURATION")
    assert (replaced.revision, replaced.type, replaced.expires, replaced.description) == (
        3,
        "DURATION",
        None,
        None,
    )


def test_an_expired_key_is_absent(store, clock):
    store.set("main", "a", "k", "parent")
    store.set("main", "a.b", "k", "child", ttl=HOUR)
    with pytest.raises(StorageError, match="already exists"):
        store.set("main", "a.b", "k", "again", overwrite=False)
    assert store.get_inherited("main", "a.b.c", "k").value == "child"
    clock.now += HOUR
    assert store.get("main", "a.b", "k") is None
    assert store.keys("main", "a.b") == []
    assert store.get_inherited("main", "a.b.c", "k").value == "parent"
    assert store.set("main", "a.b", "k", "again", overwrite=False).revision == 1


def test_tenants_and_namespaces_are_apart(store):
    store.set("main", "a.b", "k", 1)
    assert store.get("other", "a.b", "k") is None
    assert store.get_inherited("main", "a", "k") is None
    assert store.keys("main", "a") == []
    assert (store.namespaces("main"), store.namespaces("other")) == (["a.b"], [])


@pytest.mark.parametrize("key", ["", "_a", "a b", "../a", "a/b", "é", "a\n", "k" * (MAX_KEY_LENGTH + 1)])
def test_a_malformed_key_is_refused(store, key):
    with pytest.raises(StorageError, match="key"):
        store.set("main", "a", key, 1)


def test_limits(store):
    store.set("main", "a", "k" * MAX_KEY_LENGTH, 1)
    with pytest.raises(StorageError, match="limit of 16 MiB"):
        store.set("main", "a", "k", "x" * MAX_VALUE_BYTES)
    with pytest.raises(StorageError, match="TTL"):
        store.set("main", "a", "k", 1, ttl=timedelta.max)


def test_concurrent_updates_lose_nothing(store):
    def add_one(_):
        store.update("main", "a", "n", lambda old: old.value + 1 if old else 1)

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(add_one, range(80)))
    assert store.get("main", "a", "n").value == 80


def test_a_corrupt_entry_is_named(store, files):
    with files.create("main", "kestra:///a/_kv/k.json") as file:
        file.write(b"{")
    with pytest.raises(StorageError, match=r"a/_kv/k\.json is corrupt"):
        store.get("main", "a", "k")
