"""The Docker runner on real Podman, where nothing is redelivered."""

import io
import json
import shutil
import socket
import subprocess
import tarfile
from functools import partial
from pathlib import Path

import msgspec
import pytest

from streams.flow.loading.loader import load
from streams.runtime.kafka.broker import free_port
from streams.tasks import TaskError, specs
from streams.tasks.scripts import docker_files
from streams.tasks.scripts.docker_options import PRIVILEGES, Credentials, DockerOptions
from tests.support.podman import GATE, IMAGE, busybox, in_container, through
from tests.support.processes import HEADRACE, Processes
from tests.support.programs import program
from tests.support.shared import CHECKOUT
from tests.support.waiting import until

SHELL = "scripts.shell.Script"
LOGIN = {"username": "me", "password": "pass word"}
HTPASSWD = "me:$2y$04$kuHKU8d8lqwL.v/x4lCuzOvXRzMtsHz//w/ASXAB/38iiwLosfJFe"


def test_no_other_test_can_reach_a_real_engine():
    for name in ("docker", "podman"):
        assert Path(shutil.which(name)).parent == CHECKOUT / "tests/support/no_engine"


@through("podman", "docker", "remote")
def test_files_go_into_a_container_and_come_back(worker, engine):
    script = """cat in/a > b; echo c > $OUTPUT_DIR/c; echo $HEADRACE_IDEMPOTENCY_KEY; ls /; echo oh >&2
echo '::{"outputs":{"n":1}}::'"""
    outputs = worker.outputs(
        SHELL, in_container(), script=script, inputFiles={"in/a": "a"}, outputFiles=["b"]
    )
    assert {name: worker.read(uri) for name, uri in outputs["outputFiles"].items()} == {"b": "a", "c": "c\n"}
    assert worker.messages()[0] == "key1" and "usr" not in worker.messages()
    assert (worker.messages("ERROR"), worker.messages("WARN")) == (["oh"], [])
    assert outputs["vars"] == {"n": 1} and len(outputs["taskRunner"]["containerId"]) == 64
    until(lambda: not engine.containers() and not engine.call("volume", "ls", "--quiet"))


@pytest.mark.parametrize(
    ("engine", "unwanted_max"), [("podman", 2**20), ("podman", 0), ("docker", 0)], indirect=["engine"]
)
def test_a_user_other_than_root_changes_files_that_come_back_as_the_workers(
    worker, engine, unwanted_max, monkeypatch
):
    engine.require_users()
    monkeypatch.setattr(docker_files, "UNWANTED_BYTES_MAX", unwanted_max)
    engine.import_image("localhost/unprivileged", busybox(), "USER 1000:1000")
    worker.directory, folder = "shared", worker.work_root / "shared"
    script = f"""id -u; cat {worker.store("stored")} >> in/a; rm gone
echo > $OUTPUT_DIR/c; echo > tool; chmod 4777 tool; ln tool same; ln -s /etc/passwd link; mkfifo pipe"""
    inputs = {"in/a": "given ", "gone": ""}
    worker.outputs(SHELL, script=script, inputFiles=inputs, containerImage="localhost/unprivileged")
    assert worker.messages() == ["1000"] and (folder / "in/a").read_text() == "given stored"
    assert {path.name for path in folder.iterdir()} == {"in", "tool", "same", "link"}
    assert (folder / "tool").stat().st_mode & 0o7777 == 0o755 and (folder / "tool").samefile(folder / "same")
    assert (folder / "link").readlink() == Path("/etc/passwd")
    assert {path.lstat().st_uid for path in folder.rglob("*")} == {worker.work_root.stat().st_uid}


def test_a_mounted_folder_is_open_to_the_containers_user(worker, engine):
    engine.require_users()
    runner = in_container(fileHandlingStrategy="MOUNT", user="1000")
    script = f'echo b >> a; echo c > $OUTPUT_DIR/c; grep -q " $PWD " /proc/mounts; cat {worker.store("d")}'
    outputs = worker.outputs(SHELL, runner, script=script, inputFiles={"a": "a"}, outputFiles=["a"])
    assert {name: worker.read(uri) for name, uri in outputs["outputFiles"].items()} == {
        "a": "ab\n",
        "c": "c\n",
    }
    assert worker.messages() == ["d"]


def test_a_link_in_place_of_a_folder_does_not_lead_to_the_workers_files(worker, engine, tmp_path):
    (tmp_path / "private").write_text("private")
    error = worker.error(SHELL, in_container(), script=f"rmdir $OUTPUT_DIR; ln -s {tmp_path} $OUTPUT_DIR")
    assert "has removed or replaced its folder" in error


@pytest.mark.parametrize(
    ("name", "kind", "target"),
    [
        ("../a", tarfile.REGTYPE, ""),
        ("link/a", tarfile.REGTYPE, ""),
        ("a", tarfile.LNKTYPE, "link/files.tar"),
    ],
)
def test_no_entry_of_an_archive_leaves_its_folder(worker, tmp_path, name, kind, target):
    with tarfile.open(tmp_path / "files.tar", "w") as archive:
        for fields in (("link", tarfile.SYMTYPE, str(tmp_path)), (name, kind, target)):
            member = tarfile.TarInfo()
            member.name, member.type, member.linkname = fields
            archive.addfile(member, io.BytesIO())
    with pytest.raises(TaskError, match="outside its folder"):
        docker_files.unpack(worker.context(), tmp_path / "files.tar", tmp_path / "copies")
    assert not list(tmp_path.rglob("a"))


@through("podman", "docker")
def test_a_failure_shows_its_status_and_keeps_its_files(worker, engine):
    script = "touch kept; echo last words; exit 125"  # The client's own failures have this status too.
    outcome = worker.run(SHELL, in_container(), script=script, outputFiles=["*"])
    assert outcome.error == "the script failed with exit status 125; its last lines:\nlast words"
    assert list(outcome.outputs["outputFiles"]) == ["kept"]
    until(lambda: not engine.containers())


def test_an_image_with_no_shell_needs_another_interpreter(worker, engine):
    engine.import_image(image := "localhost/no-shell", busybox(without=["sh"]), 'ENTRYPOINT ["false"]')
    error = worker.error(SHELL, script="true", containerImage=image)
    assert error.startswith("the container cannot be started: ") and '"/bin/sh"' in error
    awk = {"interpreter": ["awk"], "failFast": False, "script": 'BEGIN { print 6 * 7 > "a" }'}
    outputs = worker.outputs(SHELL, awk, containerImage=image, outputFiles=["a"])
    assert worker.read(outputs["outputFiles"]["a"]) == "42\n"
    until(lambda: not engine.containers())


@through("podman", "docker")
def test_a_container_gets_only_its_env_and_the_client_none_of_it(worker, engine, monkeypatch):
    monkeypatch.setenv("SECRET_A", "private")
    monkeypatch.setenv("ftp_proxy", "http://me:private@127.0.0.1:1")
    env = {"TOKEN": "{{ secret('TOKEN') }}", "LINES": "a\nINJECTED=b", "DOCKER_HOST": " 'elsewhere' "}
    script = 'echo "$TOKEN,$LINES,${SECRET_A-},${INJECTED-},${ftp_proxy-},$DOCKER_HOST"'
    worker.outputs(SHELL, in_container(), script=script, env=env)
    assert worker.messages() == ["hunter2-token,a", "INJECTED=b,,,, 'elsewhere' "]
    assert "cannot be the name" in worker.error(SHELL, in_container(), script="true", env={"A\nB": "x"})


@pytest.mark.parametrize(
    ("privilege", "runner"),
    [
        ("volumes", in_container(volumes=["/:/host"])),
        ("volumes", {"runner": "DOCKER", "docker": {"volumes": ["/:/host"]}}),
        ("volumes", {"containerImage": "oci-archive:/srv/image.tar"}),
        ("privileged", in_container(privileged="{{ true }}")),
        ("networkMode", in_container(networkMode="host")),
        ("networkMode", in_container(networkMode="container:worker")),
        ("networkMode", in_container(networkMode="name=host")),
        ("deviceRequests", in_container(deviceRequests=[{"capabilities": [["gpu"]]}])),
        ("host", in_container(host="tcp://127.0.0.1:1")),
        ("config", in_container(config={"credsStore": "pass"})),
    ],
)
def test_a_way_out_of_the_container_needs_the_operators_word(worker, privilege, runner):
    others = tuple(each for each in PRIVILEGES if each != privilege)
    worker.services = worker.services._replace(container_privileges=others)
    assert f"--allow-container {privilege}" in worker.error(SHELL, runner, script="true")


def test_a_fence_holds_for_containers_whatever_the_worker_allows(worker, engine):
    (data := engine.home / "data-of-a-fence").mkdir(exist_ok=True)
    (data / "file").write_text("in a volume")
    worker.services = worker.services._replace(container_privileges=PRIVILEGES)
    mounting, script = in_container(volumes=[f"{data}:/data:ro"]), "cat /data/file"
    worker.fence_in(runners=["Kubernetes"])
    assert "from the Docker runner" in worker.error(SHELL, in_container(), script=script)
    worker.fence_in()
    assert "from `volumes`" in worker.error(SHELL, mounting, script=script)
    assert "from `privileged`" in worker.error(
        "io.kestra.plugin.docker.Run", containerImage=IMAGE, privileged=True
    )
    assert "from the namespace given" in worker.error(
        SHELL, in_container(), script=f"cat {worker.store('x')}"
    )
    assert not engine.containers()
    worker.fence_in(allow=["volumes"])
    worker.outputs(SHELL, mounting, script=script)
    assert worker.messages() == ["in a volume"]


@through("podman", "docker")
def test_properties_reach_the_engine(worker, engine):
    engine.require_users()
    (data := engine.home / "data-of-a-test").mkdir(exist_ok=True)
    (data / "file").write_text("in a volume")
    worker.services = worker.services._replace(container_privileges=PRIVILEGES)
    runner = in_container(
        host=engine.url,
        pullPolicy="NEVER",
        networkMode="none",
        extraHosts=["db:127.0.0.9"],
        volumes=[f"{data}:/data:ro"],
        user="7",
        shmSize="3m",
        entryPoint=["env", "FIRST=entered"],
        delete=False,
    )
    script = (
        "echo $FIRST $(id -u) $(cat /data/file) $(grep -w db /etc/hosts); grep -o size=3072k /proc/mounts"
    )
    outputs = worker.outputs(SHELL, runner, script=script)
    assert worker.messages() == ["entered 7 in a volume 127.0.0.9 db", "size=3072k"]
    [kept] = engine.containers()
    assert (kept["Id"], kept["State"]) == (outputs["taskRunner"]["containerId"], "exited")
    assert kept["Labels"]["headrace.execution"] == "exec1"


def test_limits_and_devices_become_flags():
    """Rootless Podman cannot apply these here."""
    written = {
        "cpu": {"cpus": 2},
        "memory": {"memory": "512Mb"},
        "deviceRequests": [{"driver": "nvidia", "deviceIds": ["0", "2"], "capabilities": [["gpu"]]}],
    }
    flags = set(msgspec.convert(written, DockerOptions).flags())
    assert {"--cpus=2.0", "--memory=512Mb", '--gpus=driver=nvidia,"device=0,2"'} < flags


@pytest.fixture(scope="module")
def registry(podman_service, tmp_path_factory):
    """The address of a real registry that asks for `LOGIN`, and has the image team/app."""
    folder, port = tmp_path_factory.mktemp("registry"), free_port()
    (folder / "users").write_text(HTPASSWD)
    config = {
        "version": 0.1,
        "http": {"addr": f"127.0.0.1:{port}"},
        "storage": {"inmemory": {}},
        "auth": {"htpasswd": {"realm": "tests", "path": str(folder / "users")}},
    }
    (folder / "config").write_text(json.dumps(config))

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with Processes(folder, quiet=True) as processes:
        processes.start(program("docker-registry"), "serve", folder / "config")
        until(listens)
        podman_service.call("push", "--creds=me:pass word", IMAGE, f"127.0.0.1:{port}/team/app")
        yield f"127.0.0.1:{port}"


@through("podman", "docker")
def test_a_login_pulls_an_image_for_its_task_alone(worker, engine, registry):
    def run(**properties):
        runner = in_container(image=f"{registry}/team/app", pullPolicy="ALWAYS", **properties)
        return worker.run(SHELL, runner, script="true").error

    assert run(credentials=LOGIN) is None
    assert run(credentials={"auth": "bWU6cGFzcyB3b3Jk\n", "registry": f"http://{registry}/v2/"}) is None
    for error in (run(), run(credentials=LOGIN | {"password": "wrong"})):
        assert "team/app cannot be made" in error and "authentication required" in error
    assert list(worker.work_root.iterdir()) == []


def test_an_image_with_no_registry_is_on_docker_hub(worker, engine, registry, request):
    rules = f'[[registry]]\nprefix = "docker.io"\nlocation = "{registry}"\ninsecure = true\n'
    file = engine.home / ".config/containers/registries.conf"
    request.addfinalizer(partial(file.write_text, file.read_text()))
    file.write_text(rules)
    engine.call("rmi", "--ignore", f"{registry}/team/app")  # Podman would take this for the same name.
    runner = in_container(image="team/app", credentials=LOGIN | {"registry": registry})
    worker.outputs(SHELL, runner, script="true")
    assert "docker.io/team/app" in engine.call("images")


@pytest.mark.parametrize(
    ("credentials", "image", "auths"),
    [
        ({"auth": "bWU6cHc=\n"}, "team/app", {"https://index.docker.io/v1/": {"auth": "bWU6cHc="}}),
        ({"identityToken": "t"}, "localhost:5000/app", {"localhost:5000": {"identitytoken": "t"}}),
        ({"registryToken": "t", "registry": "r.test"}, "app", {"r.test": {"registrytoken": "t"}}),
    ],
)
def test_credentials_join_the_configuration_under_their_registry(credentials, image, auths):
    options = msgspec.convert({"credentials": credentials, "config": {"proxies": {}}}, DockerOptions)
    assert options.client_config(image) == {"auths": auths, "proxies": {}}


def test_what_the_engine_or_the_runner_refuses_is_named(worker, engine):
    def error(**properties):
        return worker.error(SHELL, in_container(**properties), script="true")

    old_style = {"runner": "DOCKER", "docker": {"image": "localhost/absent", "pullPolicy": "NEVER"}}
    assert "absent cannot be made: " in worker.error(SHELL, old_style, script="true")
    assert "invalid reference format" in error(image="--rm")
    assert "unable to find user --privileged" in error(user="--privileged")
    assert "pullPolicy" in error(pullPolicy="SOMETIMES") and "netwerk" in error(netwerk="none")
    assert "base64 of" in error(credentials={"auth": "me:pw"})
    assert "needs" in error(credentials={"username": "me"})
    worker.outputs(SHELL, in_container(env={}, timeout="PT1M"), script="true")
    assert "`containerImage`" in worker.error("io.kestra.plugin.dbt.cli.DbtCLI", commands=["dbt"])


@pytest.mark.parametrize(("language", "image"), [("shell", "ubuntu"), ("python", "python:3.13-slim")])
def test_each_language_has_its_image(worker, engine, language, image):
    runner = {"taskRunner": in_container(pullPolicy="NEVER")["taskRunner"]}
    assert f"of {image} cannot be made" in worker.error(f"scripts.{language}.Script", runner, script="1")


def test_where_no_engine_answers_each_reason_is_given(worker):
    worker.services = worker.services._replace(container_engines=("docker", "podman"))
    error = worker.error(SHELL, script="true")
    assert "docker: no container engine runs in the tests; podman: no" in error
    assert "--allow-process-fallback" in error


def test_without_wait_the_container_lives_on(worker, engine):
    container = worker.outputs(SHELL, in_container(wait=False), script=GATE)["taskRunner"]["containerId"]
    engine.open_gate(container)
    assert engine.call("wait", container) == "0"


def test_a_cancel_does_not_wait_out_the_grace_period_but_the_container_is_removed_after_it(worker, engine):
    script = f"trap '{GATE}; exit' TERM; echo ready; while :; do sleep 0.05; done"
    runner = in_container(killGracePeriod="PT1H")
    outcome = worker.cancel_when(lambda: worker.logs, SHELL, runner, script=script)
    [container] = engine.containers()
    assert outcome.error == "the task was cancelled" and container["State"] != "exited"
    engine.open_gate(container["Id"])
    until(lambda: not engine.containers())


def saved_flow(folder, script, **more):
    task = {"id": "a", "type": f"io.kestra.plugin.{SHELL}", "script": script, **more}
    (file := folder / "flow.yaml").write_text(json.dumps({"id": "f", "namespace": "n", "tasks": [task]}))
    return file


def test_a_timeout_ends_a_container_that_ignores_sigterm(podman, tmp_path):
    command = [HEADRACE, "run", saved_flow(tmp_path, "sleep 1000", timeout="PT2S", **in_container())]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "Timeout after PT2S" in ended.stdout
    until(lambda: set(podman.states()) <= {"created"})  # On a slow machine it may never have started.


def test_a_killed_run_leaves_no_container(podman, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    command = [HEADRACE, "run", saved_flow(tmp_path, "echo sleeping; sleep 1000", **in_container())]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as run:
        try:
            next(line for line in run.stdout if "sleeping" in line)
            assert podman.states() == ["running"]
        finally:
            run.kill()
    until(lambda: not podman.containers())


@pytest.mark.parametrize(
    ("flags", "status", "said"),
    [
        ([], 1, "--allow-process-fallback"),
        (["--allow-process-fallback"], 0, "runs in the tests), so the script runs as a process"),
    ],
)
@pytest.mark.parametrize("verb", ["run", "test"])
def test_a_command_falls_back_only_when_told_to(tmp_path, verb, flags, status, said):
    file = saved_flow(tmp_path, f"touch {tmp_path}/ran")
    if verb == "test":
        case = {"name": "runs", "stubs": {"a": {"run": True}}}
        (file := tmp_path / "f.test.yaml").write_text(json.dumps({"flow": "n.f", "tests": [case]}))
    ended = subprocess.run([HEADRACE, verb, file, *flags], cwd=tmp_path, capture_output=True, text=True)
    assert (ended.returncode, (tmp_path / "ran").exists()) == (status, status == 0)
    assert ("1 passed" if (verb, status) == ("test", 0) else said) in ended.stdout


@pytest.mark.parametrize(
    ("properties", "errors"),
    [
        (in_container(netwerkMode="none"), ["taskRunner.netwerkMode"]),
        ({"runner": "DOCKER", "docker": {"imag": "a"}}, ["docker.imag"]),
        ({"taskRunner": {"type": "acme.Batch"}}, ["taskRunner.type"]),
        ({"targetOS": "WINDOWS"}, ["targetOS"]),
        (in_container(networkMode="none", env={}) | {"targetOS": "LINUX"}, []),
        ({"taskRunner": {"type": "{{ vars.runner }}", "other": 1}}, []),
    ],
)
def test_validate_refuses_what_a_runner_cannot_honour(properties, errors):
    task = {"id": "a", "type": f"io.kestra.plugin.{SHELL}", "script": "true", **properties}
    problems = load(json.dumps({"id": "f", "namespace": "n", "tasks": [task]}), specs=specs()).problems
    assert [each.path.removeprefix("tasks[a].") for each in problems if each.severity == "error"] == errors


def test_no_server_falls_back_by_default():
    from streams.cli.dev import dev
    from streams.cli.serve import serve

    defaults = [
        next(each.default for each in command.params if each.name == "allow_process_fallback")
        for command in (dev, serve)
    ]
    assert defaults == [False, False]


RUN = "io.kestra.plugin.docker.Run"


@through("podman", "docker")
def test_run_keeps_an_images_own_program_and_no_shell_reads_its_arguments(worker, engine):
    engine.import_image("localhost/echo", busybox(), 'ENTRYPOINT ["echo", "own"]', 'CMD ["default"]')
    worker.outputs(RUN, containerImage="localhost/echo")
    worker.outputs(RUN, containerImage="localhost/echo", commands=["$HOME;", "--rm"])
    assert worker.messages() == ["own default", "own $HOME; --rm"]
    files = {
        "entryPoint": ["cp", "-p"],
        "commands": ["a", "b"],
        "inputFiles": {"a": "1"},
        "outputFiles": ["b"],
    }
    assert worker.read(worker.outputs(RUN, files, containerImage="localhost/echo")["outputFiles"]["b"]) == "1"


def test_run_needs_an_engine_and_its_operators_leave(worker):
    worker.services = worker.services._replace(allow_process_fallback=True)
    assert "no container engine" in worker.error(RUN, containerImage=IMAGE, commands=["true"])
    assert "--allow-container volumes" in worker.error(RUN, containerImage=IMAGE, volumes=["/:/host"])


@pytest.mark.parametrize(
    ("registry", "image", "name"),
    [
        ("https://example.org/v2/", "team/app", "example.org/team/app"),
        ("example.org", "localhost/app", "localhost/app"),
        ("https://index.docker.io/v1/", "app", "app"),
        (None, "team/app", "team/app"),
    ],
)
def test_an_image_is_in_the_registry_of_its_credentials(registry, image, name):
    assert Credentials(registry=registry).image_name(image) == name
