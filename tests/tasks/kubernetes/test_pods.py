"""The Kubernetes runner and PodCreate, on a real control plane, with only the rights that the chart gives."""

import base64
import hashlib
import json
import os

import httpx2
import pytest
from msgspec.structs import replace

from streams.tasks.families.kubernetes import commands
from streams.tasks.families.kubernetes import pod as pod_module
from streams.tasks.families.kubernetes.removal import find_pods
from tests.support.kubelet import NODE
from tests.support.podman import IMAGE
from tests.support.task_pods import (
    HOLD,
    POD_CREATE,
    SHELL,
    pod_spec,
    printed,
    running,
    script,
    until_printed,
    until_waiting,
)
from tests.support.waiting import until

TOKEN = "{{ secret('TOKEN') }}"


def submitted(worker, pods, type_, **properties):
    """The pod and Secrets that a task makes, if no node can take it."""
    with running(worker, type_, **properties) as task:
        until_waiting(worker)
        [pod] = pods.list()
        owned = [
            x
            for x in pods.list("secrets")
            if x["metadata"]["ownerReferences"][0]["uid"] == pod["metadata"]["uid"]
        ]
        task.cancel()
    return pod, owned


def test_a_script_gets_its_files_and_secrets_and_gives_back_outputs(worker, pods):
    large = os.urandom(8 * 2**20)
    pods.kubelet.breaks_input = True
    lines = [
        f'test "$PASSWORD" = {TOKEN} && echo "$(id -u) $$ $ODD"',
        "sha256sum large > 'deep/a sum.txt' && cat large > {{ outputDir }}/copy && ln -s note.txt link.txt",
        f"cat {worker.store('stored')} && echo && echo more >> note.txt && rm gone.txt",
        """echo '::{"outputs": {"n": 7}, "metrics": [{"name": "rows", "type": "counter", "value": 2}]}::'""",
        f"echo waiting; {HOLD}; printf 'no line end'",
    ]
    with running(
        worker,
        SHELL,
        **script(*lines, containerSpec={"securityContext": {"runAsUser": "{{ 1000 }}"}}),
        env={"PASSWORD": TOKEN, "ODD": "$$ $(PASSWORD)"},
        inputFiles={
            "large": worker.store(large, "kestra:///large"),
            "note.txt": "a\n",
            "deep/x": "",
            "gone.txt": "",
        },
        outputFiles=["**.txt"],
    ) as task:
        until_printed(worker, "waiting")  # Lines come while the script runs.
        [pod] = pods.list()
        assert "hunter2" not in json.dumps(pod)
        assert "sha256sum" not in json.dumps(pod)
        assert pod["spec"]["automountServiceAccountToken"] is False
        assert pods.list("secrets")
        pods.release()
    state, outputs, error = task.outcome()
    assert (state, error) == ("SUCCESS", None)
    assert printed(worker) == ["1000 1 $$ $(PASSWORD)", "stored", "waiting", "no line end"]
    assert (outputs["vars"], outputs["taskRunner"]["nodeName"]) == ({"n": 7}, NODE)
    assert {name: worker.read_bytes(uri) for name, uri in outputs["outputFiles"].items()} == {
        "copy": large,
        "deep/a sum.txt": f"{hashlib.sha256(large).hexdigest()}  large\n".encode(),
        "link.txt": b"a\nmore\n",
        "note.txt": b"a\nmore\n",
    }
    assert [(each.name, each.value) for each in worker.metrics] == [("rows", 2)]
    assert any("cannot be copied to the pod" in each for each in worker.messages("WARN"))
    until(lambda: pods.list() == pods.list("secrets") == [])


def test_the_runners_properties_shape_the_pod(worker, pods):
    worker.services = worker.services._replace(container_privileges=("serviceAccount", "secrets"))
    account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "reports"}}
    pods.admin.accept(account, pods.settings.namespace)
    runner = {
        "resources": {"request": {"cpu": 0.5}, "limit": {"memory": "1Gi"}},
        "serviceAccountName": "reports",
        "nodeSelector": {"pool": "absent"},
        "labels": {"team": "data"},
        "pullPolicy": "NEVER",
        "credentials": {"registry": "registry.example.com", "username": "me", "password": TOKEN},
        "containerDefaultSpec": {"env": [{"name": "N", "value": 5}]},
        "podSpec": {
            "imagePullSecrets": [{"name": "shared"}],
            "containers": [{"name": "proxy", "image": "proxy"}, {"name": "main", "tty": True}],
        },
    }
    pod, secrets = submitted(worker, pods, SHELL, **script("true", **runner))
    spec, (main, proxy, _) = pod["spec"], pod["spec"]["containers"]
    assert main["resources"] == {"requests": {"cpu": "500m", "memory": "1Gi"}, "limits": {"memory": "1Gi"}}
    assert (main["imagePullPolicy"], main["tty"], proxy["env"]) == (
        "Never",
        True,
        [{"name": "N", "value": "5"}],
    )
    assert (spec["serviceAccountName"], spec["automountServiceAccountToken"]) == ("reports", True)
    assert spec["nodeSelector"] == {"pool": "absent"}
    assert pod["metadata"]["labels"].items() >= {"team": "data", "kestra.io/flow-id": "Daily_Load"}.items()
    [pull] = (each for each in secrets if each["type"] == "kubernetes.io/dockerconfigjson")
    assert spec["imagePullSecrets"] == [{"name": "shared"}, {"name": pull["metadata"]["name"]}]
    login = json.loads(base64.b64decode(pull["data"][".dockerconfigjson"]))["auths"]["registry.example.com"]
    assert base64.b64decode(login["auth"]) == b"me:hunter2-token"
    assert pods.list() == []


def test_the_docker_runners_properties_shape_the_pod_over_the_operators_defaults(worker, pods):
    defaults = {"nodeSelector": {"pool": "absent"}, "imagePullSecrets": [{"name": "operators"}]}
    worker.services = worker.services._replace(pods=replace(pods.settings, pod_spec=defaults))
    docker = {
        "type": "io.kestra.plugin.scripts.runner.docker.Docker",
        "image": "other",
        "cpu": {"cpus": 1.5},
        "memory": {"memory": "512m"},
        "user": "1000:root",
        "shmSize": "1GB",
        "extraHosts": ["db:192.0.2.1"],
        "entryPoint": [""],
    }
    spec = submitted(worker, pods, SHELL, commands=["true"], taskRunner=docker)[0]["spec"]
    main = spec["containers"][0]
    assert (main["image"], main["command"]) == ("other", ["/bin/sh", "-c"])
    assert main["resources"]["limits"] == {"cpu": "1500m", "memory": "512Mi"}
    assert main["securityContext"] == {"runAsUser": 1000, "runAsGroup": 0}
    assert spec["hostAliases"] == [{"hostnames": ["db"], "ip": "192.0.2.1"}]
    assert {"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": "1Gi"}} in spec["volumes"]
    assert {name: spec[name] for name in defaults} == defaults
    error = worker.error(SHELL, commands=["true"], taskRunner=docker | {"portBindings": ["80:80"]})
    assert "no pod can have this `portBindings`" in error


def test_a_working_directory_comes_back_whole_and_is_never_attached_to(worker, pods):
    worker.directory = "shared"
    with running(worker, SHELL, **script("echo waiting", HOLD)) as task:
        until_printed(worker, "waiting")
        task.cancel(let_go=True)
    assert pods.live() == []
    worker.outputs(SHELL, script("mkdir -p a/b", "echo made > a/b/c", "chmod +x a/b/c", "ln -s /etc a/link"))
    folder = worker.work_root / "shared"
    assert ((folder / "a/b/c").read_text(), os.access(folder / "a/b/c", os.X_OK)) == ("made\n", True)
    assert str((folder / "a/link").readlink()) == "/etc"


def test_a_crash_beside_output_files_fails_and_its_pod_can_be_kept(worker, pods):
    text = f"cp {{{{ workingDir }}}}/in {{{{ outputFiles['out'] }}}}; echo $(WHO) {TOKEN} $LOGIN; exit 3"
    env = [{"name": "WHO", "value": 5}, {"name": "LOGIN", "value": f"$(WHO):{TOKEN}"}]
    files = {"inputFiles": {"in": "text"}, "outputFiles": ["out"]}
    state, outputs, error = worker.run(
        "io.kestra.plugin.kubernetes.PodCreate", spec=pod_spec(text, env=env), delete=False, **files
    )
    assert state == "FAILED"
    assert error.startswith("the container job failed with exit status 3")
    assert printed(worker) == ["5 hunter2-token 5:hunter2-token"]
    assert worker.read(outputs["outputFiles"]["out"]) == "text"
    until(lambda: pods.list()[0]["status"]["phase"] == "Failed")
    assert pods.list()[0]["metadata"]["uid"] == outputs["metadata"]["uid"]
    assert "hunter2" not in json.dumps(pods.list())
    assert list(find_pods(worker.services)) == []


def test_a_pod_runs_with_a_flows_own_login_and_the_role_in_kestras_manual(worker, pods):
    namespace, rbac = pods.settings.namespace, {"apiVersion": "rbac.authorization.k8s.io/v1"}
    rule = {"apiGroups": [""], "resources": ["pods", "pods/log"], "verbs": ["get", "create", "delete"]}
    named = {"metadata": {"name": "kestra"}}
    binding = {
        "roleRef": {"kind": "Role", "name": "kestra"},
        "subjects": [{"kind": "ServiceAccount", "name": "default"}],
    }
    pods.admin.accept(rbac | named | {"kind": "Role", "rules": [rule]}, namespace)
    pods.admin.accept(rbac | named | {"kind": "RoleBinding"} | binding, namespace)
    worker.services = worker.services._replace(pods=None)
    spec = pod_spec("""echo '::{"outputs": {"a": 1}}::'""") | {"automountServiceAccountToken": False}
    spec["initContainers"] = [{"name": "first", "image": IMAGE, "command": ["echo", 1]}]
    pods.await_rights(token := pods.plane.token_of(namespace, "default"))
    connection = pods.plane.connection(token)
    outputs = worker.outputs(
        POD_CREATE, connection=connection, namespace=namespace, spec=spec, metadata={"name": "own"}
    )
    assert (outputs["vars"], outputs["status"]["phase"], outputs["metadata"]["name"]) == (
        {"a": 1},
        "Succeeded",
        "own",
    )
    assert printed(worker) == ["1"]
    assert pods.live() == []


@pytest.mark.parametrize(
    ("spec", "more", "causes"),
    [
        (pod_spec("true", image="localhost/absent"), {}, ["cannot start", "localhost/absent"]),
        (pod_spec(HOLD), {"waitRunning": "PT0.1S"}, ["not ended within `waitRunning`"]),
        (
            pod_spec("true") | {"initContainers": pod_spec("exit 4", name="first")["containers"]},
            {},
            ["first failed with exit status 4"],
        ),
        (pod_spec("true", imagePullPolcy="Never"), {}, ["unknown field", "imagePullPolcy"]),
        (pod_spec("true") | {"restartPolicy": "Always"}, {}, ["never ends"]),
        (pod_spec("true"), {"inputFiles": {"a": "kestra:///absent"}}, ["absent"]),
        (pod_spec("true"), {"namespace": "default"}, ["leave `namespace` out", "--lend-identity main"]),
    ],
    ids=["image", "slow", "init", "misspelt", "endless", "input", "namespace"],
)
def test_a_pod_that_cannot_finish_names_the_cause_and_is_not_left(
    worker, pods, monkeypatch, spec, more, causes
):
    monkeypatch.setattr(pod_module, "STUCK_SECONDS", 1)
    error = worker.error(POD_CREATE, spec=spec, **more)
    assert [each for each in causes if each not in error] == []
    assert pods.live() == []


def test_a_burst_of_lines_is_logged_whole(worker, pods):
    spec = pod_spec("""seq 1 20000; echo '::{"outputs": {"a": 1}}::'""")
    assert worker.outputs(POD_CREATE, spec=spec)["vars"] == {"a": 1}
    assert printed(worker) == [str(each) for each in range(1, 20001)]


def test_a_pod_that_no_node_takes_fails_with_the_schedulers_reason(worker, pods):
    spec = pod_spec("true", resources={"requests": {"cpu": 64}})
    with running(worker, POD_CREATE, spec=spec) as task:
        until(lambda: any("Insufficient cpu" in each for each in worker.messages("WARN")))
        task.cancel(let_go=True)
    worker.note["since"] -= 600  # The wait counts from the first delivery.
    assert "within `waitUntilRunning` (Unschedulable" in worker.error(POD_CREATE, spec=spec, delete=False)
    assert pods.live() == []


def test_a_task_outlasts_lost_answers_and_a_stalled_upload(worker, pods, monkeypatch):
    request, lost = httpx2.Client.request, set()

    def lose_first_answers(client, method, *given, **named):
        response = request(client, method, *given, **named)
        if method != "GET" and response.is_success and method not in lost:
            lost.add(method)
            raise httpx2.ReadError("the answer is lost")
        return response

    monkeypatch.setattr(httpx2.Client, "request", lose_first_answers)
    task = {"spec": pod_spec("wc -c < {{ workingDir }}/in"), "inputFiles": {"in": worker.store(bytes(2**24))}}
    pods.kubelet.stalls_input = True
    with running(worker, POD_CREATE, **task) as task, monkeypatch.context() as patch:
        patch.setattr(commands, "STALL_SECONDS", 0.5)
        until(lambda: any("stalled" in each for each in worker.messages("WARN")))
        pods.kubelet.stalls_input = False
    assert task.outcome().state == "SUCCESS"
    assert (printed(worker), len(pods.started())) == ([str(2**24)], 1)
    assert "POST" in lost


def evict_through_the_api(pods, pod):
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.made["metadata"]["name"]},
    }
    assert pods.admin.post(f"{pod.path}/eviction", json=eviction).is_success


MISHAPS = {
    "OOMKilled: it ran out of memory": lambda pods, pod: pods.kubelet.run_out_of_memory(pod.mains[0]),
    "Evicted: low on ephemeral-storage": lambda pods, pod: pods.kubelet.evict(
        pod, "low on ephemeral-storage"
    ),
    "was evicted (EvictionByEvictionAPI": evict_through_the_api,
    "was deleted": lambda pods, pod: pods.admin.delete(pod.path, params={"gracePeriodSeconds": 0}),
}


@pytest.mark.parametrize("cause", MISHAPS)
def test_a_pod_that_is_stopped_fails_with_the_cause_even_if_it_exits_with_zero(worker, pods, cause):
    # The finalizer keeps an evicted pod in sight, however slow the worker is.
    metadata = {"finalizers": ["example.com/test"] if "API" in cause else []}
    spec = pod_spec(f"trap 'exit 0' TERM; echo waiting; {HOLD}")
    type_, task = (
        (SHELL, script("echo waiting", HOLD))
        if "OOM" in cause
        else (POD_CREATE, {"spec": spec, "metadata": metadata})
    )
    with running(worker, type_, **task) as task:
        until_printed(worker, "waiting")
        MISHAPS[cause](pods, pod := pods.started()[-1])
    media = {"Content-Type": "application/merge-patch+json"}
    pods.admin.patch(pod.path, json={"metadata": {"finalizers": None}}, headers=media)
    assert task.outcome().state == "FAILED"
    assert cause in task.outcome().error
    assert pods.live() == []


def test_docker_run_keeps_the_images_entry_point_in_a_pod(worker, pods):
    worker.outputs("io.kestra.plugin.docker.Run", containerImage=IMAGE, commands=["echo", "$HOME;", "$(A)"])
    assert "$HOME; $(A)" in worker.messages()
