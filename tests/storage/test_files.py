import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streams.storage import (
    MissingFile,
    StorageError,
    cache_uri,
    child_uri,
    execution_uri,
    input_uri,
    namespace_file_uri,
    task_run_uri,
)
from streams.storage.uris import path_of


def put(files, uri, content=b"x", tenant="main"):
    with files.create(tenant, uri) as file:
        file.write(content)


def test_uris_follow_kestras_layout():
    folder = "kestra:///a/b/my-flow/executions/E1"
    assert execution_uri("a.b", "My__Flow_", "E1") == folder
    assert input_uri("a.b", "My_Flow", "E1", "in.put", "q 1.csv") == f"{folder}/inputs/in.put/q%201.csv"
    assert (
        task_run_uri("a.b", "my-flow", "E1", "Each_split", "R1", "d/x") == f"{folder}/tasks/each-split/R1/d/x"
    )
    assert namespace_file_uri("a.b", "/sql/q.sql") == "kestra:///a/b/_files/sql/q.sql"
    assert cache_uri("a.b", "f", "w") == "kestra:///a/b/f/w/cache/cache.zip"


@pytest.mark.parametrize("name", ["../x", "a/b", "", ".", "x" * 256])
def test_an_upload_is_named_by_one_plain_name(name):
    with pytest.raises(StorageError):
        input_uri("a", "f", "e", "i", name)


@pytest.mark.parametrize("namespace", ["", "a..b", "../a", "a/b", "a\n"])
def test_a_malformed_namespace_is_refused(namespace):
    with pytest.raises(StorageError, match="not a namespace"):
        namespace_file_uri(namespace, "x")


@settings(derandomize=True, database=None, deadline=None)
@given(
    st.text(st.characters(codec="utf-8", exclude_characters="/\0"), min_size=1, max_size=40).filter(
        lambda n: n.strip(".")
    )
)
def test_any_name_survives_its_uri(name):
    assert path_of(child_uri("kestra:///a", name)) == ["a", name]


def test_a_file_is_written_read_measured_and_deleted(files):
    put(files, "kestra:///a/b.txt", b"hello")
    with files.open("main", "kestra:///a/b.txt") as file:
        assert file.read() == b"hello"
    assert files.size("main", "kestra:///a/b.txt") == 5
    assert [files.delete("main", "kestra:///a/b.txt") for _ in range(2)] == [True, False]


@pytest.mark.parametrize("uri", ["kestra:///none", "kestra:///a", "kestra:///a/file/below"])
def test_only_a_file_can_be_opened(files, uri):
    put(files, "kestra:///a/file")
    for action in (files.open, files.size):
        with pytest.raises(MissingFile, match=uri):
            action("main", uri)
    assert not files.delete("main", uri)


def test_a_write_that_fails_leaves_the_old_file_and_nothing_else(files, tmp_path):
    put(files, "kestra:///f", b"old")
    with pytest.raises(RuntimeError), files.create("main", "kestra:///f") as file:
        file.write(b"half of the new")
        file.flush()
        assert files.size("main", "kestra:///f") == 3
        raise RuntimeError
    assert [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()] == [b"old"]


@pytest.mark.parametrize("uri", ["kestra:///a", "kestra:///a/b/c", "kestra:///"])
def test_a_file_cannot_take_the_place_of_a_folder(files, uri):
    put(files, "kestra:///a/b")
    with pytest.raises(StorageError):
        put(files, uri)


def test_a_tree_is_listed_and_deleted_without_its_neighbours(files):
    inside = ["kestra:///t/a%20b", "kestra:///t/d/e"]
    for uri in [*inside, "kestra:///tt/x"]:
        put(files, uri)
    assert files.list("main", "kestra:///t/") == inside
    assert files.delete_tree("main", "kestra:///t") == inside
    assert files.delete_tree("main", "kestra:///t") == []
    assert files.list("main", "kestra:///") == ["kestra:///tt/x"]


@pytest.mark.parametrize(
    "uri",
    [
        "kestra:///../other/f",
        "kestra://../other/f",
        "kestra:///%2e%2e%2fother/f",
        "kestra:///a%00",
        "/other/f",
        "file:///f",
        "kestra:///link/f",
    ],
)
def test_no_uri_leaves_its_tenant(files, tmp_path, uri):
    put(files, "kestra:///f", tenant="other")
    put(files, "kestra:///mine")
    (tmp_path / "storage/main/link").symlink_to(tmp_path / "storage/other")
    for action in (files.open, files.size, files.delete, files.delete_tree, files.list):
        with pytest.raises(StorageError) as raised:
            action("main", uri)
        assert not isinstance(raised.value, MissingFile)
    with pytest.raises(StorageError):
        put(files, uri)
    assert files.list("other", "kestra:///") == ["kestra:///f"]


@pytest.mark.parametrize("tenant", ["", "..", ".partial", "a/b", "/"])
def test_a_tenant_is_one_plain_name(files, tenant):
    with pytest.raises(StorageError, match="not a tenant"):
        files.list(tenant, "kestra:///")
