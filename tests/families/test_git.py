import socket
import subprocess
from pathlib import Path

import asyncssh
import pytest

from streams.storage import namespace_file_uri
from streams.tasks.families.rows import read_rows
from tests.families.repositories import Repository, git, over_http, over_ssh
from tests.support.engine import MemoryEngine, source_of

CLONE = "io.kestra.plugin.git.Clone"
SYNC_FILES = "io.kestra.plugin.git.SyncNamespaceFiles"
SYNC_FLOWS = "io.kestra.plugin.git.SyncFlows"


@pytest.fixture
def repository(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    made = Repository(tmp_path / "origin")
    made.first = made.commit({"version": "1"})
    return made


@pytest.fixture
def clone(worker, repository):
    worker.directory = "shared"
    return lambda **more: Path(worker.outputs(CLONE, {"url": repository.url} | more)["directory"])


def test_a_clone_is_of_a_branch_a_tag_or_a_commit(clone, repository):
    git(repository.folder, "tag", "v1")
    repository.commit({"version": "2"})
    git(repository.folder, "branch", "stable")
    repository.commit({"version": "3"})
    wanted = [{}, {"branch": "stable"}, {"tag": "v1"}, {"commit": repository.first[:10]}]
    assert [(clone(**each) / "version").read_text() for each in wanted] == ["3", "2", "1", "1"]
    assert git(clone(directory="a/shallow"), "rev-list", "--count", "HEAD") == "1"
    assert git(clone(directory="deep", depth=0), "rev-list", "--count", "HEAD") == "3"


def test_a_later_task_of_a_working_directory_sees_the_clone(tmp_path, repository):
    tasks = [
        {"id": "before", "type": "Shell", "commands": ["echo kept > mine"]},
        {"id": "clone", "type": CLONE, "url": repository.url},
        {"id": "after", "type": "Shell", "commands": ['echo "$(cat mine) $(cat version)"']},
    ]
    with MemoryEngine(tmp_path) as engine:
        execution = engine.run({"tasks": [{"id": "together", "type": "WorkingDirectory", "tasks": tasks}]})
        assert ("INFO", "kept 1") in engine.lines(execution["id"])


@pytest.mark.parametrize(
    ("properties", "message"),
    [
        ({"branch": "nope"}, "nope not found"),
        ({"url": "--quiet"}, "repository '--quiet' does not exist"),
        ({"commit": "--force"}, "`commit` must be a commit's hash"),
        ({"directory": "../out"}, "inside the working directory"),
    ],
)
def test_a_bad_clone_says_why(worker, repository, properties, message):
    assert message in worker.error(CLONE, {"url": repository.url} | properties)


def test_a_password_is_sent_and_not_kept(worker, clone, repository):
    with over_http(repository, "ada:it's $secret") as url:
        folder = clone(url=url, username="ada", password="it's $secret\n")
        assert "Authentication failed" in worker.error(CLONE, url=url, username="ada", password="wrong")
        assert "one line" in worker.error(CLONE, url=url, password="a\nhost=b")
    assert (folder / "version").read_text() == "1"
    assert "secret" not in (folder / ".git/config").read_text()


def test_a_submodule_gets_the_password_only_on_the_same_server(worker, clone, repository):
    def with_submodule_at(url):
        (repository.folder / ".gitmodules").write_text(f'[submodule "old"]\npath = old\nurl = {url}\n')
        git(repository.folder, "update-index", "--add", "--cacheinfo", f"160000,{repository.first},old")
        git(repository.folder, "add", ".gitmodules")
        git(repository.folder, "commit", "--quiet", "--message=Nest")

    with over_http(repository, "git:token") as url, over_http(repository, "git:token") as other:
        given = {"url": url, "password": "token", "cloneSubmodules": True}
        with_submodule_at(other)
        assert "could not read Username" in worker.error(CLONE, given, directory="refused")
        with_submodule_at(url)
        assert (clone(**given) / "old/version").read_text() == "1"


def test_a_private_key_and_known_hosts(worker, clone, repository, tmp_path):
    keygen = ["ssh-keygen", "-q", "-t", "ed25519", "-a", "1", "-N", "open up", "-f", tmp_path / "key"]
    subprocess.run(keygen, check=True)
    key = {"privateKey": (tmp_path / "key").read_text().strip().replace("\n", "\r\n")}
    with over_ssh(repository, asyncssh.read_public_key(tmp_path / "key.pub")) as (url, known):
        login = key | {"url": url, "knownHosts": known, "passphrase": "open up"}
        assert (clone(**login) / "version").read_text() == "1"
        assert "Permission denied" in worker.error(CLONE, login, passphrase="wrong")
        assert "Host key verification failed" in worker.error(CLONE, login, knownHosts="# none")


def test_a_cancel_ends_a_clone_that_hangs(worker):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url, callers = f"git://127.0.0.1:{silent.getsockname()[1]}/any", []
        outcome = worker.cancel_when(lambda: callers.append(silent.accept()[0]) or True, CLONE, url=url)
        callers[0].close()
    assert outcome.error == "the task was cancelled"


def test_namespace_files_follow_the_repository(worker, repository):
    def sync(**more):
        uri = worker.outputs(SYNC_FILES, more, url=repository.url, namespace="shop")["files"]
        return {row["kestraPath"]: row["syncState"] for row in read_rows(worker.context(), uri)}

    def stored():
        folder = namespace_file_uri("shop")
        return {uri.removeprefix(folder): worker.read(uri) for uri in worker.files.list("main", folder)}

    files = {"a.py": "a", "sql/b c.sql": "b", "old": "o", "notes.md": "n", ".kestraignore": "*.md\r\n"}
    repository.commit({f"_files/{name}": text for name, text in files.items()})
    (repository.folder / "_files/link").symlink_to(repository.folder / "version")
    repository.commit({})
    assert sync() == {"/a.py": "ADDED", "/old": "ADDED", "/sql/b c.sql": "ADDED"}
    repository.commit({"_files/a.py": "new", "_files/old": None})
    changes = {"/a.py": "OVERWRITTEN", "/sql/b c.sql": "UNCHANGED", "/old": "DELETED"}
    assert (sync(delete=True, dryRun=True), stored()["/a.py"], len(stored())) == (changes, "a", 3)
    assert (sync(delete=True), stored()) == (changes, {"/a.py": "new", "/sql/b%20c.sql": "b"})


@pytest.mark.parametrize(
    ("properties", "message"),
    [
        ({}, "the branch main has no folder '_files'"),
        ({"gitDirectory": "../.."}, "must be a folder of the repository"),
        ({"gitDirectory": ".", "namespace": ""}, "is not a namespace"),
    ],
)
def test_a_bad_sync_deletes_nothing(worker, repository, properties, message):
    kept = worker.store("kept", namespace_file_uri(worker.identity.namespace, "kept"))
    assert message in worker.error(SYNC_FILES, properties, url=repository.url, delete=True)
    assert worker.read(kept) == "kept"


def saying(flow_id, text="hi", namespace="anywhere"):
    tasks = [{"id": "say", "type": "Log", "message": text}]
    return source_of({"id": flow_id, "namespace": namespace, "tasks": tasks})


@pytest.fixture
def engine(tmp_path, repository):
    def sync(**more):
        task = {"id": "sync", "type": SYNC_FLOWS, "url": repository.url, "targetNamespace": "test", **more}
        return made.run({"tasks": [task]})

    with MemoryEngine(tmp_path) as made:
        made.sync = sync
        yield made


def changes(engine, worker, execution):
    assert execution.state == "SUCCESS", engine.lines(execution["id"])
    rows = read_rows(worker.context(), execution.run("sync")["outputs"]["flows"])
    return {f"{row['namespace']}.{row['flowId']}": (row["syncState"], row["revision"]) for row in rows}


def test_flows_follow_the_repository(engine, worker, repository):
    def sync(**more):
        return changes(engine, worker, engine.sync(**more))

    windows = "\ufeff" + saying("b").replace("\n", "\r\n")
    repository.commit({"_flows/a.yml": saying("a"), "_flows/b.yaml": windows, "_flows/eu/c.yml": saying("c")})
    engine.deploy_source(saying("neighbour", namespace="testing"))
    assert sync() == {"test.a": ("ADDED", 1), "test.b": ("ADDED", 1)}

    repository.commit({"_flows/a.yml": saying("a", "changed"), "_flows/b.yaml": None})
    whole = {"delete": True, "includeChildNamespaces": True}
    expected = {"test.a": ("UPDATED", 2), "test.eu.c": ("ADDED", 1), "test.b": ("DELETED", 1)}
    assert sync(**whole, dryRun=True) == expected
    assert engine.flow("b")
    assert sync(**whole) == expected
    assert sync(**whole) == {"test.a": ("UNCHANGED", 2), "test.eu.c": ("UNCHANGED", 1)}
    assert not engine.flow("b")
    assert engine.flow("neighbour", "testing")
    assert engine.flow("flow"), "it must not delete the flow that it runs in"
    assert engine.lines(engine.end(engine.start("a"))["id"]) == [("INFO", "changed")]


def test_the_next_task_can_call_a_flow_that_was_just_synced(engine, repository, monkeypatch):
    mirror = engine.installation.mirror
    # The agents share this mirror here, and would keep it fresh as nothing does on a worker of its own.
    monkeypatch.setattr(mirror, "refresh", lambda: engine.installation.catalog.offset)
    repository.commit({"_flows/a.yml": saying("a")})
    sync = {"id": "sync", "type": SYNC_FLOWS, "url": repository.url, "targetNamespace": "test"}
    assert engine.run({"tasks": [sync, {"id": "call", "type": "Subflow", "flowId": "a"}]}).state == "SUCCESS"


def test_an_invalid_flow_stops_the_sync_or_at_least_the_deletes(engine, worker, repository):
    engine.deploy_source(saying("broken", namespace="test"))
    broken = saying("broken").replace("message", "massage")
    repository.commit({"_flows/a.yml": saying("a"), "_flows/b.yml": broken, "_flows/c.yml": saying("a")})
    failed = engine.sync(delete=True)
    [error] = [text for level, text in engine.lines(failed["id"]) if level == "ERROR"]
    assert all(words in error for words in ("b.yml: ", "massage", "c.yml: a.yml has the id a too"))
    assert not engine.flow("a")
    lenient = engine.sync(delete=True, ignoreInvalidFlows=True)
    assert changes(engine, worker, lenient) == {"test.a": ("ADDED", 1)}
    assert engine.flow("broken")
