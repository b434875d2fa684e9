from pathlib import Path

import pytest

from streams.storage import namespace_file_uri
from streams.tasks import Cancelled, TaskError
from streams.tasks.confinement import process
from streams.tasks.confinement.children import start_child
from streams.tasks.families.git.repository import Repository as Remote
from streams.tasks.files.rows import read_rows
from tests.support.engine import MemoryEngine, source_of
from tests.tasks.families.repositories import Repository, git, over_http

FILES = "io.kestra.plugin.git.PushNamespaceFiles"
DIRECTORY = "io.kestra.plugin.git.Push"
STORED = "io.kestra.plugin.git.PushExecutionFiles"


@pytest.fixture
def origin(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    made = Repository(tmp_path / "origin")
    git(made.folder, "config", "receive.denyCurrentBranch", "updateInstead")
    return made


def save(worker, files):
    for name, text in files.items():
        worker.store(text, namespace_file_uri(worker.identity.namespace, name))


def names(origin, branch="main"):
    return git(origin.folder, "ls-tree", "-r", "--name-only", branch).split("\n")


def subjects(origin):
    return git(origin.folder, "log", "--format=%s", "main").split("\n")


@pytest.fixture
def around_push(monkeypatch):
    """Has a function run in place of the next push. It is given the push."""

    def arrange(replacement):
        def once(self, context, verb, *words, **more):
            if verb != "push":
                return real(self, context, verb, *words, **more)
            monkeypatch.setattr(Remote, "git", real)
            return replacement(context, lambda: real(self, context, verb, *words, **more))

        real = Remote.git
        monkeypatch.setattr(Remote, "git", once)

    return arrange


def test_a_folder_follows_the_namespace(worker, origin):
    origin.commit(
        {"README": "r", "_files/old.py": "1\n2\n", "_files/a b.py": "1\n2\n", "_files/.gitkeep": ""}
    )
    save(worker, {"a b.py": "1\r\n2\n3\n", "lib/é.py": "x\n"})
    planned = worker.outputs(FILES, url=origin.url, dryRun=True)
    assert (list(planned), subjects(origin)) == (["files"], ["Change"])
    assert [tuple(row.values()) for row in read_rows(worker.context(), planned["files"])] == [
        ("_files/a b.py", "+1", "-0", "1"),
        ("_files/lib/é.py", "+1", "-0", "0"),
        ("_files/old.py", "+0", "-2", "0"),
    ]
    pushed = worker.outputs(FILES, url=origin.url, authorName="Bo", authorEmail="bo@example.org")
    assert pushed["commitId"] == git(origin.folder, "rev-parse", "main")
    assert (origin.folder / "_files/a b.py").read_bytes() == b"1\r\n2\n3\n"
    assert len(names(origin)) == 4 and not (origin.folder / "_files/old.py").exists()
    log = git(origin.folder, "log", "-1", "--format=%an %ce %s")
    assert log == "Bo bo@example.org Add files from acme.data namespace"
    assert "commitId" not in worker.outputs(FILES, url=origin.url)


def test_only_what_the_task_covers_is_written_or_deleted(worker, origin):
    origin.commit({"_files/.kestraignore": "private/\nkept.py", "_files/kept.py": "", "_files/a.sql": ""})
    save(worker, {"a.py": "", "private/key.py": "", "b.sql": ""})
    worker.outputs(FILES, url=origin.url, files="**.py")
    kept = ["_files/.kestraignore", "_files/a.py", "_files/a.sql", "_files/kept.py"]
    assert names(origin) == kept
    assert worker.outputs(FILES, url=origin.url, namespace="mistyped") == {}
    assert "errorOnMissing" in worker.error(FILES, url=origin.url, files=["none"], errorOnMissing=True)
    worker.outputs(FILES, url=origin.url, delete=False)
    assert names(origin) == sorted([*kept, "_files/b.sql"])


def test_an_empty_repository_and_a_new_branch_are_started(worker, origin):
    worker.outputs(STORED, url=origin.url, filesMap={"a": worker.store("a")}, gitDirectory=".")
    worker.outputs(STORED, url=origin.url, filesMap={"./b": worker.store("b")}, branch="refs/heads/x/main")
    assert (names(origin), names(origin, "x/main")) == (["a"], ["_outputs/b", "a"])


@pytest.mark.parametrize("name", ["../a", "/a", ".git/hooks/pre-commit", "x/.GIT/config", "out/a"])
def test_no_file_is_written_outside_the_repositorys_own(worker, origin, tmp_path, name):
    origin.link({"out": str(tmp_path)})
    error = worker.error(
        STORED, url=origin.url, filesMap={name: worker.store("")}, gitDirectory="", delete=False
    )
    assert "not a place for a file" in error and not (tmp_path / "a").exists()


def test_a_file_in_a_submodule_is_refused(worker, origin):
    commit = origin.commit({"README": ""})
    git(origin.folder, "update-index", "--add", "--cacheinfo", f"160000,{commit},_outputs/lib")
    git(origin.folder, "commit", "--quiet", "--message=Submodule")
    assert "in a submodule" in worker.error(STORED, url=origin.url, filesMap={"lib/a": worker.store("")})


def test_a_token_is_on_no_command_line_and_in_no_output(worker, origin, monkeypatch):
    commands = []
    monkeypatch.setattr(
        process, "start_child", lambda x, *a, **k: commands.append(x) or start_child(x, *a, **k)
    )
    origin.commit({"README": ""})
    save(worker, {"a": ""})
    with over_http(origin, "me:s3cr3t-token") as url:
        refused = worker.error(FILES, url=url.replace("//", "//me:wrong-token@"))
        outputs = worker.outputs(FILES, url=url.replace("//", "//me:s3cr3t-token@"))
    assert outputs["commitURL"].startswith("http://127.0.0.1") and "_files/a" in names(origin)
    assert "-token" not in str([refused, outputs, commands, worker.logs, git(origin.folder, "log")])
    assert not [word for each in commands if "push" in each for word in each if word.startswith(("+", "--f"))]


def test_a_commit_that_came_first_is_kept(worker, origin, around_push):
    origin.commit({"README": ""})
    save(worker, {"a": ""})
    around_push(lambda context, push: (origin.commit({"theirs": ""}), push()))
    worker.outputs(FILES, url=origin.url, commitMessage="Ours")
    assert (subjects(origin), names(origin)) == (
        ["Ours", "Change", "Change"],
        ["README", "_files/a", "theirs"],
    )


@pytest.mark.parametrize("has_pushed", [True, False])
def test_the_next_delivery_pushes_only_if_the_last_did_not(worker, origin, around_push, has_pushed):
    def lose_worker(context, push):
        if has_pushed:
            push()
        context.cancel(let_go=True)
        raise Cancelled

    origin.commit({"README": ""})
    save(worker, {"a": "ours"})
    around_push(lose_worker)
    worker.error(FILES, url=origin.url, commitMessage="Ours")
    origin.commit({"_files/a": "theirs"})
    outputs = worker.outputs(FILES, url=origin.url, commitMessage="Ours")
    assert subjects(origin) == (["Change", "Ours", "Change"] if has_pushed else ["Ours", "Change", "Change"])
    assert outputs["commitId"] == git(origin.folder, "log", "--format=%H", "--grep=Ours")


def test_a_push_whose_answer_is_lost_counts(worker, origin, around_push):
    def hang_up(context, push):
        push()
        raise TaskError("the remote end hung up")

    save(worker, {"a": ""})
    around_push(hang_up)
    assert worker.outputs(FILES, url=origin.url)["commitId"] == git(origin.folder, "rev-list", "main")


def test_a_refusal_is_shown_and_not_repeated(worker, origin):
    origin.commit({"README": ""})
    (hook := origin.folder / ".git/hooks/pre-receive").write_text(
        "#!/bin/sh\necho protected | tee -a tries; false"
    )
    hook.chmod(0o755)
    save(worker, {"a": ""})
    assert "protected" in worker.error(FILES, url=origin.url)
    assert (origin.folder / ".git/tries").read_text() == "protected\n"


@pytest.mark.parametrize(
    ("url", "page"),
    [
        ("https://me:token@github.com/a/b.git", "https://github.com/a/b/commit/1"),
        ("git@bitbucket.org:a/b.git", "https://bitbucket.org/a/b/commits/1"),
        ("ssh://git@example.org:2222/a/b", "https://example.org/a/b/commit/1"),
        (
            "git@ssh.dev.azure.com:v3/o/p/r",
            "https://dev.azure.com/o/p/_git/r/commit/1?refName=refs%2Fheads%2Fmain",
        ),
    ],
)
def test_a_commit_has_its_page(url, page):
    assert Remote(url=url).page_of("1", "refs/heads/main") == page


def test_flows_are_pushed_under_another_namespace_and_can_be_synced_back(tmp_path, origin):
    origin.commit({"_flows/README.md": "", "_flows/gone.yml": "", "_flows/eu/gone.yaml": ""})
    calls = [{"id": x, "type": "Subflow", "namespace": x, "flowId": "b"} for x in ("dev", "devops")]
    with MemoryEngine(tmp_path) as engine:
        for namespace, flow_id in [("dev", "a"), ("dev.eu", "b"), ("devops", "c")]:
            engine.deploy_source(source_of({"id": flow_id, "namespace": namespace, "tasks": calls}))

        def run(name, **more):
            task = {"id": "git", "type": f"io.kestra.plugin.git.{name}", "url": origin.url, **more}
            ended = engine.run({"tasks": [task | {"targetNamespace": "prod"}]})
            assert ended.state == "SUCCESS", engine.lines(ended["id"])

        run("PushFlows", sourceNamespace="dev")
        assert names(origin) == ["_flows/README.md", "_flows/a.yml", "_flows/eu/gone.yaml"]
        text = (origin.folder / "_flows/a.yml").read_text()
        assert (text.count("namespace: prod\n"), text.count("namespace: devops\n")) == (2, 1)
        run("PushFlows", sourceNamespace="dev", includeChildNamespaces=True, flows="{b,gone}")
        assert names(origin) == ["_flows/README.md", "_flows/a.yml", "_flows/eu/b.yml"]
        run("SyncFlows", includeChildNamespaces=True)


def test_the_older_push_deletes_only_what_it_could_have_written(tmp_path, origin):
    others = ["README", "_flows/other.flow.yml", "_flows/tests.flow.yml"]
    origin.commit(dict.fromkeys([*others, "_flows/test.eu.gone.yml", "gone.py"], ""))
    task = {"id": "git", "type": DIRECTORY, "url": origin.url, "branch": "main", "commitMessage": "Ours"}
    task |= {"inputFiles": {"data/a.txt": "a"}, "namespaceFiles": {"include": ["*.py"]}}
    with MemoryEngine(tmp_path) as engine:
        ended = engine.run({"tasks": [task | {"author": {"name": "Bo", "email": "bo@example.org"}}]})
    assert names(origin) == sorted([*others, "_flows/test.flow.yml", "data/a.txt"])
    commit = ended.run("git")["outputs"]["commitId"]
    assert git(origin.folder, "log", "-1", "--format=%H %an %s") == f"{commit} Bo Ours"


def test_the_older_push_commits_a_changed_clone_and_runs_none_of_its_hooks(worker, origin, tmp_path):
    first = origin.commit({"out/kept": "", "out/gone": "", "other": "old"})
    pushing = {"commitMessage": "Ours", "flows": {"enabled": False}, "addFilesPattern": ["out/"]}
    worker.directory = "shared"
    assert "give `url`, or put a Clone" in worker.error(DIRECTORY, branch="main", **pushing)
    folder = Path(worker.outputs("io.kestra.plugin.git.Clone", url=origin.url)["directory"])
    (folder / "out/gone").unlink()
    (hook := folder / ".git/hooks/pre-commit").write_text(f"#!/bin/sh\ntouch {tmp_path}/ran")
    hook.chmod(0o755)
    git(folder, "config", "core.fsmonitor", str(hook))
    origin.commit({"out/later": ""})
    pushing["inputFiles"] = {"out/new": "", "other": "new"}
    assert "rejected" in worker.error(DIRECTORY, branch="main", **pushing)
    worker.outputs(DIRECTORY, branch="feature", **pushing)
    assert (
        git(origin.folder, "diff", "--name-status", "--no-renames", first, "feature")
        == "D\tout/gone\nA\tout/new"
    )
    assert not (tmp_path / "ran").exists()


def test_the_older_push_heeds_a_gitignore_that_is_not_committed(worker, origin):
    first = origin.commit({"keys/old.key": "old"})
    worker.directory = "shared"
    folder = Path(worker.outputs("io.kestra.plugin.git.Clone", url=origin.url)["directory"])
    files = {".gitignore": "keys/\n*.pem", ".venv/.gitignore": "*", ".venv/lib": "", "a.pem": "", "a.txt": ""}
    files |= {"keys/old.key": "changed", "keys/new.key": ""}
    (folder / ".venv").mkdir()
    (folder / ".venv/python").symlink_to("/bin/sh")
    worker.outputs(DIRECTORY, branch="main", commitMessage="Ours", flows={"enabled": False}, inputFiles=files)
    assert git(origin.folder, "diff", "--name-status", first, "main") == "A\ta.txt\nM\tkeys/old.key"
