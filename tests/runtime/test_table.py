from hypothesis import given, settings
from hypothesis import strategies as st

from streams.runtime.rocks import RocksStore
from streams.runtime.store import MemoryStore
from streams.runtime.table import Table

keys = st.text("ab/é", min_size=1, max_size=3)
steps = st.lists(st.tuples(st.sampled_from(["put", "put", "delete", "scan", "commit", "abort"]), keys, keys))


def test_a_table_behaves_as_an_ordered_map(tmp_path):
    stores = [MemoryStore(), RocksStore(tmp_path, "agent", 0)]

    @given(steps, st.sampled_from(stores))
    @settings(derandomize=True, deadline=None, max_examples=150)
    def check(steps, store):
        store.write({key: None for key, _ in store.scan(b"", b"\xff")})
        table, committed, expected = Table(store), {}, {}
        for verb, key, other in steps:
            if verb == "put":
                table.put(key, other)
                expected[key] = other
            elif verb == "delete":
                table.delete(key)
                expected.pop(key, None)
            elif verb == "scan":
                wanted = sorted(
                    item for item in expected.items() if item[0].startswith(key[0]) and item[0] >= other
                )
                assert table.scan(key[0], other, 3, str) == wanted[:3]
            else:
                if verb == "commit":
                    store.write(table.changes())
                    committed = expected
                table, expected = Table(store), dict(committed)
            assert table.get(key, str) == expected.get(key)
        assert table.keys("", "", 1000) == sorted(expected)

    check()
    stores[1].close()
