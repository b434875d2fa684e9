"""What the runtime relies on in its libraries, and why it does without two."""

import pytest
from faust.serializers import codecs

from streams.runtime.codec import Codec
from streams.runtime.registry import SchemaRegistry
from tests.support.schema_registry import Registry

# Where the first release put each key, among 1, 3, 12 and 1,000 partitions. Its state is there.
PARTITIONS = {
    "": [0, 0, 9, 681],
    "a": [0, 1, 4, 524],
    "21": [0, 0, 0, 340],
    "abc": [0, 0, 3, 107],
    "main": [0, 0, 3, 639],
    "main:examples:hello": [0, 2, 2, 266],
    "4Xq7bLzT0aVn2RkYc9sEwD": [0, 1, 1, 237],
    "é𝄞": [0, 1, 10, 546],
    "a\0b": [0, 0, 9, 281],
}


def test_a_key_stays_on_its_partition():
    codec = Codec({}, (), {"one": 1, "few": 3, "usual": 12, "many": 1000}.get)
    topics = "one", "few", "usual", "many"
    assert {key: [codec.partition(topic, key) for topic in topics] for key in PARTITIONS} == PARTITIONS


def test_a_users_agent_can_send_and_read_a_long_number():
    """Faust takes to orjson if that is installed, which refuses to write this number and reads it rounded."""
    number = 10**30 + 1
    assert codecs.loads("json", codecs.dumps("json", number)) == number


@pytest.mark.parametrize(("scheme", "exempt"), [("socks5", "127.0.0.1"), ("http", "localhost 127.0.0.1")])
def test_a_schema_registry_in_no_proxy_is_reached_directly(monkeypatch, scheme, exempt):
    with Registry() as registry, Registry() as proxy:
        monkeypatch.setenv("http_proxy", f"{scheme}://127.0.0.1:{proxy.server_port}")
        monkeypatch.setenv("no_proxy", exempt)
        SchemaRegistry(registry.url).frame("changes", "StateChange")
    assert registry.subjects == {"changes-value"}
