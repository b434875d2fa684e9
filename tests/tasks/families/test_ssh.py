"""Commands and SFTP, against OpenSSH."""

import asyncio
import hashlib
import os
import shutil
from functools import partial
from types import SimpleNamespace

import asyncssh
import pytest

from streams.tasks.families.ssh import remote_files
from tests.support.servers import PASSWORD, openssh_server
from tests.support.worker import eventually, is_gone
from tests.tasks.families.deliveries import Attempt

COMMAND, SFTP = "io.kestra.plugin.fs.ssh.Command", "io.kestra.plugin.fs.sftp."


@pytest.fixture(scope="module")
def server():
    with openssh_server() as started:
        yield started


@pytest.fixture
def ssh(server):
    return server.login | {"authMethod": "PUBLIC_KEY", "privateKey": server.key}


@pytest.fixture
def sftp(server, worker):
    for each in server.home.iterdir():
        shutil.rmtree(each) if each.is_dir() else each.unlink()
    login = server.login | {"keyfile": server.key}

    def call(method, name, **more):
        return getattr(worker, method)(SFTP + name, login, **more)

    def put(*paths):
        for path in paths:
            (server.home / path).parent.mkdir(parents=True, exist_ok=True)
            (server.home / path).write_text(path)
            (server.home / path).parent.chmod(0o777)

    def contents():
        return {
            str(each.relative_to(server.home)): each.read_text()
            for each in server.home.rglob("*")
            if each.is_file()
        }

    made = SimpleNamespace(outputs=partial(call, "outputs"), error=partial(call, "error"), login=login)
    made.put, made.contents, made.home = put, contents, server.home
    made.attempt = lambda name, more: Attempt(worker, SFTP + name, login | more)
    return made


def test_commands_give_logs_and_outputs(worker, ssh):
    commands = [
        "x=$TEST_X; cat",
        """echo '::{"outputs":{"n":1.50}}::'""",
        "echo $x $HEADRACE_IDEMPOTENCY_KEY",
        "printf e >&2",
    ]
    outputs = worker.outputs(COMMAND, ssh, commands=commands, env={"TEST_X": "$(a b)"})
    assert outputs == {"vars": {"n": 1.5}, "exitCode": 0, "stdOutLineCount": 2, "stdErrLineCount": 1}
    assert (worker.messages()[-1], worker.messages("ERROR")) == ("$(a b) key1", ["e"])
    failed = worker.run(COMMAND, ssh, commands=["echo why", "exit 3"])
    assert failed.outputs["exitCode"] == 3 and failed.error.endswith("status 3; its last lines:\nwhy")


def test_a_kill_ends_the_commands_and_their_children(worker, ssh):
    def pids():
        return [
            int(each) for line in worker.messages() if line.startswith("pids ") for each in line.split()[1:]
        ]

    outcome = worker.cancel_when(pids, COMMAND, ssh, commands=["sleep 20 &", "echo pids $$ $!", "wait"])
    assert (outcome.error, worker.messages("WARN")) == ("the task was cancelled", [])
    eventually(lambda: all(map(is_gone, pids())))


def test_a_host_must_keep_the_key_that_it_first_showed(worker, ssh, server):
    run, other = (
        ssh | {"commands": ["true"]},
        asyncssh.generate_private_key("ssh-ed25519").export_public_key().decode(),
    )
    assert "needs the host's key" in worker.error(COMMAND, run, strictHostKeyChecking="yes")
    worker.outputs(COMMAND, run)
    worker.outputs(COMMAND, run, strictHostKeyChecking="yes")
    [memory] = worker.outputs("core.kv.GetKeys")["keys"]
    worker.context().set_value(memory, other)
    assert f"delete {memory} from the KV store" in worker.error(COMMAND, run)
    worker.outputs(COMMAND, run, strictHostKeyChecking="no")
    worker.outputs(COMMAND, run, knownHosts="\ufeff" + server.known_hosts.replace("\n", "\r\n"))
    for wrong in (
        f"{server.known_hosts.split()[0]} {other}",
        server.known_hosts.replace("127.0.0.1", "other"),
        "",
    ):
        assert "correct `knownHosts`" in worker.error(
            COMMAND, run, knownHosts=wrong, strictHostKeyChecking="no"
        )


def test_a_task_logs_in_with_its_own_key_alone(worker, ssh, server, tmp_path, monkeypatch):
    (tmp_path / ".ssh").mkdir()
    (tmp_path / ".ssh/id_ed25519").write_text(server.key)
    (tmp_path / ".ssh/config").write_text("Hostname 127.0.0.2\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert "Permission denied" in worker.error(COMMAND, server.login, commands=["true"], password="wrong")
    locked = asyncssh.import_private_key(server.key).export_private_key(
        passphrase="open", rounds=1, ignore_few_rounds=True
    )
    run = ssh | {"commands": ["true"], "privateKey": locked.decode().replace("\n", "\r\n")}
    worker.outputs(COMMAND, run, privateKeyPassphrase="open")
    assert "cannot be read" in worker.error(COMMAND, run, privateKeyPassphrase="wrong")


def test_a_password_logs_in(worker):
    """OpenSSH knows only the machine's passwords, so this server is AsyncSSH's."""

    class Server(asyncssh.SSHServer):
        def password_auth_supported(self):
            return True

        def validate_password(self, username, password):
            return password == PASSWORD

    async def run():
        keys = [asyncssh.generate_private_key("ssh-ed25519")]
        options = {
            "server_factory": Server,
            "server_host_keys": keys,
            "process_factory": lambda each: each.exit(0),
        }
        async with asyncssh.listen("127.0.0.1", 0, config=None, gss_host=None, **options) as listening:
            login = {"host": "127.0.0.1", "port": listening.get_port(), "username": "u", "password": PASSWORD}
            return await asyncio.to_thread(worker.outputs, COMMAND, login, commands=["true"])

    assert asyncio.run(run())["exitCode"] == 0


def test_a_file_goes_up_and_comes_back(sftp, worker):
    content = os.urandom(9 * 2**20)
    uri = worker.store(content)
    assert sftp.outputs("Upload", from_=uri, to="/new/deep/a b.bin") == {
        "from": uri,
        "to": "sftp://127.0.0.1/new/deep/a%20b.bin",
    }
    checksum = hashlib.md5(content).hexdigest()
    check = {"validateChecksum": True, "checksumAlgorithm": "MD5", "checksumExpected": checksum.upper()}
    back = sftp.outputs("Download", from_=f"{sftp.home}/new/deep/a b.bin", rootDir=False, **check)
    assert worker.read_bytes(back["to"]) == content and back["checksum"] == checksum
    assert "not `checksumExpected`" in sftp.error("Download", from_="new/deep/a b.bin", validateChecksum=True)
    assert "already has" in sftp.error("Upload", from_=uri, to="new/deep/a b.bin", overwrite=False)
    assert sftp.error("Download", from_="none") == "/none: No such file"
    assert "leads out" in sftp.error("Download", from_="/../host")


def test_an_upload_that_is_killed_leaves_no_half_of_a_file(sftp, worker, monkeypatch):
    monkeypatch.setattr(remote_files, "_CHUNK_BYTES", 1)
    big = sftp.home / "big"
    outcome = worker.cancel_when(
        lambda: big.exists() and big.stat().st_size,
        SFTP + "Upload",
        sftp.login,
        from_=worker.store(bytes(2**22)),
        to="big",
    )
    assert (outcome.error, sftp.contents()) == ("the task was cancelled", {})


def test_several_files_go_up(sftp, worker):
    uris = [worker.store(str(n), f"kestra:///given/{n}.csv") for n in range(30)]
    assert len(sftp.outputs("Uploads", from_=uris, to="in")["files"]) == 30
    sftp.outputs("Uploads", from_={"x/y.csv": uris[1], "z": uris[2]}, to="/", regExp=".*1.csv")
    assert sftp.contents() == {f"in/{n}.csv": str(n) for n in range(30)} | {"x/y.csv": "1"}
    assert "leads out" in sftp.error("Uploads", from_={"../up": uris[0]}, to="in")


def test_a_listing(sftp):
    def paths(**more):
        return [each["path"] for each in sftp.outputs("List", from_="in/", **more)["files"]]

    sftp.put("in/b.csv", "in/a.txt", "in/deep/c.csv")
    (sftp.home / "in/loop").symlink_to(sftp.home)
    (sftp.home / "in/link.csv").symlink_to("b.csv")
    os.utime(sftp.home / "in/a.txt", (0, 86400))
    assert paths(regExp=r"/in/.*\.csv", recursive=True) == ["/in/b.csv", "/in/deep/c.csv", "/in/link.csv"]
    [oldest] = sftp.outputs("List", from_="in", sort="LAST_MODIFIED_ASC", maxFiles=1)["files"]
    assert (oldest["name"], oldest["size"], oldest["updatedDate"]) == ("a.txt", 8, "1970-01-02T00:00:00Z")
    assert "no folder /none" in sftp.error("List", from_="none")
    sftp.outputs("Delete", uri="in/loop", recursive=True)
    assert paths() == ["/in/a.txt", "/in/b.csv", "/in/link.csv"]


def test_downloads_outlasts_its_worker_and_removes_only_what_it_has_stored(sftp, worker):
    sftp.put("in/a", "in/b", "done/a")
    attempt = sftp.attempt("Downloads", {"from": "in", "action": "MOVE", "moveDirectory": "done"})
    attempt.lose(1, kept=True)
    (sftp.home / "in/b").write_text("written since")
    outcome = attempt.deliver()
    assert outcome == attempt.deliver() and outcome.state == "WARNING"
    assert {name: worker.read(uri) for name, uri in outcome.outputs["outputFiles"].items()} == {
        "a": "in/a",
        "b": "in/b",
    }
    assert sftp.contents() == {"done/a": "in/a", "in/b": "written since"}
    assert len(sftp.outputs("Downloads", from_="/", recursive=True, action="DELETE")["files"]) == 2
    assert sftp.contents() == {}


def test_downloads_does_not_take_again_what_it_has_moved_to_a_subfolder(sftp):
    sftp.put("in/deep/a", "in/done/old")
    moving = {"from_": "in", "recursive": True, "action": "MOVE", "moveDirectory": "/in/done/"}
    assert [list(sftp.outputs("Downloads", **moving)["outputFiles"]) for _ in "12"] == [["a"], []]
    assert sftp.contents() == {"in/done/a": "in/deep/a", "in/done/old": "in/done/old"}


def test_a_second_delivery_of_delete_gives_the_same_outputs(sftp):
    sftp.put("a")
    attempt = sftp.attempt("Delete", {"uri": "a", "errorOnMissing": True})
    first = attempt.deliver()
    assert first.outputs["deleted"] and attempt.deliver() == first


def test_move_and_delete(sftp):
    sftp.put("a", "b", "old/c.csv", "old/d.txt")
    assert "already has /b" in sftp.error("Move", from_="a", to="b")
    attempt = sftp.attempt("Move", {"from": "a", "to": "new/"})
    assert attempt.deliver().outputs["to"] == attempt.deliver().outputs["to"] == "sftp://127.0.0.1/new/a"
    assert "no file /a" in sftp.error("Move", from_="a", to="new/")
    assert "not empty" in sftp.error("Delete", uri="old")
    assert "root folder" in sftp.error("Delete", uri="", recursive=True)
    assert sftp.outputs("Delete", uri="old", regExp=".*csv")["uris"] == ["sftp://127.0.0.1/old/c.csv"]
    assert [sftp.outputs("Delete", uri="new", recursive=True)["deleted"] for _ in "12"] == [True, False]
    assert sftp.contents() == {"b": "b", "old/d.txt": "old/d.txt"}
