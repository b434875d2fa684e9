import pytest

from streams.storage import cache_uri, namespace_file_uri

OPEN = "headrace.internal.OpenDirectory"
CLOSE = "headrace.internal.CloseDirectory"
LOCAL_FILES = "core.storage.LocalFiles"
CACHE = cache_uri("acme.data", "Daily_Load", "My_Task")


@pytest.fixture
def folder(worker):
    worker.directory = "shared"
    return worker.work_root / "shared"


def contents(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def test_tasks_share_the_folder_until_it_is_closed(worker, folder):
    properties = {"inputFiles": {"a.txt": "{{ flow.id }}"}, "outputFiles": ["{{ outputs.later }}"]}
    assert worker.outputs(OPEN, properties) is None
    moved = worker.outputs(LOCAL_FILES, inputs={"b.txt": "b", "c.txt": "c"}, outputs=["c.txt"])
    assert worker.read(moved["uris"]["c.txt"]) == "c"
    worker.variables["outputs"] = {"later": "*.txt"}
    uris = worker.outputs(CLOSE, properties)["outputFiles"]
    assert {name: worker.read(uri) for name, uri in uris.items()} == {"a.txt": "Daily_Load", "b.txt": "b"}
    assert not folder.exists()


def test_the_folder_starts_empty_and_is_removed_whatever_happens(worker, folder):
    worker.outputs(OPEN, inputFiles={"stale": "x"})
    worker.outputs(OPEN)
    assert list(folder.iterdir()) == []
    assert "outputFiles" in worker.error(CLOSE, outputFiles=["{{ nothing }}"])
    assert not folder.exists()
    assert worker.outputs(CLOSE, outputFiles=["*"]) is None


@pytest.mark.parametrize("directory", ["..", "", "../beside"])
def test_the_folder_is_inside_the_work_root(worker, directory):
    worker.directory = directory
    assert "not inside" in worker.error(CLOSE)


def test_input_files_cannot_leave_the_folder(worker, folder, tmp_path):
    worker.outputs(OPEN)
    (folder / "link").symlink_to(tmp_path)
    for name in ("../../out", f"{tmp_path}/out", "link/out", "."):
        assert "not a file inside" in worker.error(LOCAL_FILES, inputs={name: "x"})
    assert not (tmp_path / "out").exists()
    assert "leads out" in worker.error(LOCAL_FILES, outputs=["../*"])
    assert "cannot read" in worker.error(LOCAL_FILES, inputs={"a": f"file://{tmp_path}/out"})


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("*.csv", "a.csv"),
        ("./a.csv", "a.csv"),
        ("**/*.csv", "d/c.csv d/e/f.csv"),
        ("**.csv", "a.csv d/c.csv d/e/f.csv"),
        ("d/*", "d/c.csv"),
        ("?.{csv,txt}", "a.csv b.txt"),
        ("[!a].*", "b.txt"),
        (r"regex:.*/[a-c]\.csv", "a.csv d/c.csv"),
    ],
)
def test_output_patterns(worker, pattern, names):
    inputs = dict.fromkeys(["a.csv", "b.txt", "d/c.csv", "d/e/f.csv"], "")
    assert list(worker.outputs(LOCAL_FILES, inputs=inputs, outputs=[pattern])["uris"]) == names.split()


def test_a_malformed_pattern_is_named(worker):
    assert "'{a' is malformed" in worker.error(LOCAL_FILES, outputs=["{a"])


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [
        ({}, {"q.sql": "acme.data", "lib/r.sql": "acme.data"}),
        ({"enabled": False}, {}),
        ({"include": ["r.sql"]}, {"lib/r.sql": "acme.data"}),
        ({"include": ["*.sql"]}, {"q.sql": "acme.data"}),
        ({"exclude": ["lib/**"], "namespaces": ["acme.data", "acme"]}, {"q.sql": "acme"}),
        (
            {"include": ["/q.sql"], "namespaces": ["acme.data", "acme"], "ifExists": "IGNORE"},
            {"q.sql": "acme.data"},
        ),
        ({"namespaces": ["acme"], "folderPerNamespace": True}, {"acme/q.sql": "acme"}),
    ],
)
def test_namespace_files(worker, folder, wanted, expected):
    for namespace, name in [("acme.data", "q.sql"), ("acme.data", "lib/r.sql"), ("acme", "q.sql")]:
        worker.store(namespace, namespace_file_uri(namespace, name))
    worker.outputs(OPEN, namespaceFiles=wanted)
    assert contents(folder) == expected
    assert "already" in worker.error(
        OPEN, namespaceFiles={"namespaces": ["acme", "acme"], "ifExists": "FAIL"}
    )


def fill_cache(worker, folder):
    cache = {"patterns": ["deps/**"]}
    worker.outputs(OPEN, cache=cache, inputFiles={"deps/tool": "v1", "other": "x"})
    (folder / "deps/tool").chmod(0o755)
    worker.outputs(CLOSE, cache=cache)
    return cache


def test_the_cache_comes_back_and_is_rewritten_only_when_changed(worker, folder):
    cache = fill_cache(worker, folder)
    first = worker.files.stat("main", CACHE)
    worker.outputs(OPEN, cache=cache)
    assert contents(folder) == {"deps/tool": "v1"}
    assert (folder / "deps/tool").stat().st_mode & 0o777 == 0o755
    worker.outputs(CLOSE, cache=cache)
    assert worker.files.stat("main", CACHE) == first
    worker.outputs(OPEN, cache=cache, inputFiles={"deps/tool": "v2"})
    worker.outputs(CLOSE, cache=cache)
    worker.outputs(OPEN, cache=cache)
    assert contents(folder) == {"deps/tool": "v2"}


@pytest.mark.parametrize("reason", ["expired", "damaged", "another loop value"])
def test_the_cache_is_passed_over(worker, folder, reason):
    cache = fill_cache(worker, folder)
    if reason == "expired":
        cache["ttl"] = "PT0S"
    elif reason == "damaged":
        worker.store("not a zip", CACHE)
    else:
        worker.variables["taskrun"] = {"value": "b"}
    worker.outputs(OPEN, cache=cache)
    assert list(folder.iterdir()) == []
