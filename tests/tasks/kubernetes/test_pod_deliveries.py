"""A pod runs once, and is not left behind, whatever becomes of its worker."""

import signal
from threading import Event

import pytest

from streams.runtime.kafka.broker import free_port
from streams.tasks.families.kubernetes import logs, removal
from streams.tasks.families.kubernetes import pod as pod_module
from streams.tasks.families.kubernetes.removal import find_pods
from streams.tasks.leftovers import finders
from tests.support.command import save
from tests.support.engine import KEY, KafkaEngine
from tests.support.podman import IMAGE
from tests.support.processes import HEADRACE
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


# A request that is let go while it connects leaves its socket to the garbage collector.
@pytest.mark.filterwarnings("ignore:unclosed <ssl.SSLSocket:ResourceWarning")
def test_deliveries_attach_at_each_phase_and_log_each_line_once(worker, pods, monkeypatch):
    monkeypatch.setattr(logs, "NOTE_SECONDS", 0)
    steps = [
        'echo same; echo same; echo \'::{"outputs": {"early": 1}}::\'; echo one',
        "echo two",
        "echo three",
        "cp in out; echo four",
    ]
    spec = pod_spec(f"; {HOLD}; ".join(steps), workingDir="{{ workingDir }}") | {
        "nodeSelector": {"late": "yes"}
    }
    task = {"spec": spec, "inputFiles": {"in": "text"}, "outputFiles": ["out"]}

    with running(worker, POD_CREATE, **task) as unscheduled:
        until_waiting(worker)
        unscheduled.cancel(let_go=True)
    [made] = pods.live()
    pods.label_node("late")

    def lose_the_job_once_the_files_are_in(note, lasts):
        worker.note = note
        if "staged" in note:
            filling.cancel(let_go=True)

    with monkeypatch.context() as patch:
        patch.setattr(worker, "leave_note", lose_the_job_once_the_files_are_in)
        filling = worker.context()
        assert worker.run(POD_CREATE, task, filling).error == "the task was cancelled"

    with running(worker, POD_CREATE, **task) as at_work:
        until_printed(worker, "one")
        pods.kubelet.break_logs(main := pods.main())
        pods.release()
        until_printed(worker, "two")
        until(lambda: worker.note.get("log", {}).get("vars"))
        at_work.cancel(let_go=True)
    pods.release()
    until(lambda: main.lines[-1].endswith(b" three\n"))
    main.rotated = len(main.lines) - 1
    pods.release()
    until(lambda: not main.is_running)

    with monkeypatch.context() as patch:  # This delivery removes the pod, but its result never arrives.
        remove, ended = removal.remove, worker.context()
        patch.setattr(removal, "remove", lambda *given: (remove(*given), ended.cancel(let_go=True)))
        worker.run(POD_CREATE, task, ended)
    until(lambda: pods.list() == [])

    outputs = worker.outputs(POD_CREATE, task)
    assert (outputs["vars"], worker.read(outputs["outputFiles"]["out"])) == ({"early": 1}, "text")
    assert printed(worker) == ["same", "same", "one", "two", "three", "four"]
    assert "the node rotated the log of job; lines may be missing" in worker.messages("WARN")
    assert [each.uid for each in pods.started()] == [made["metadata"]["uid"]]


def test_a_scripts_pod_that_never_got_its_files_is_replaced_and_one_that_did_is_not(worker, pods):
    task = script("echo {{ workingDir }}", nodeSelector={"later": "yes"})
    with running(worker, SHELL, **task) as first:
        until_waiting(worker)
        first.cancel(let_go=True)
    [unused] = pods.live()
    with running(worker, SHELL, **task) as second:
        until_waiting(worker)
        [pod] = pods.live()
        assert pod["metadata"]["uid"] != unused["metadata"]["uid"]
        second.cancel(let_go=True)
    worker.note |= {"uid": unused["metadata"]["uid"]}
    assert "was deleted" in worker.error(SHELL, task)
    assert pods.live() == []


@pytest.mark.parametrize("moment", ["before it makes the pod", "while the pod runs"])
def test_a_paused_delivery_that_wakes_neither_repeats_nor_removes_the_work(worker, pods, monkeypatch, moment):
    task, is_early = {"spec": pod_spec(f"echo waiting; {HOLD}")}, "before" in moment
    step = "_create" if is_early else "_check_run_limit"
    original, is_paused, wake = getattr(pod_module.Pod, step), Event(), Event()

    def pause_once(*arguments):
        if not is_paused.is_set():
            is_paused.set()
            wake.wait()
        return original(*arguments)

    monkeypatch.setattr(pod_module.Pod, step, pause_once)
    with running(worker, POD_CREATE, **task) as paused:
        try:
            until(is_paused.is_set)
            with running(worker, POD_CREATE, **task) as later:
                until_printed(worker, "waiting")
                if not is_early:  # It wakes to find that its timeout has passed.
                    until(lambda: removal.delivery_of(pods.live()[0]) == 2)
                    paused.cancel()
                    wake.set()
                    paused.outcome()
                pods.release()
            assert later.outcome().state == "SUCCESS"
            until(lambda: pods.list() == [])
            # The engine answers a note of a delivery that has lost its job with a cancel.
            monkeypatch.setattr(
                worker, "leave_note", lambda *_: paused.cancel(let_go=True) or paused.check_cancelled()
            )
        finally:
            wake.set()
    assert len(pods.started()) == 1
    if is_early:
        assert pods.list()[0]["spec"]["schedulingGates"]
        assert find_pods in finders()
        [orphan] = find_pods(worker.services)
        assert orphan[1:4] == ("main", "exec1", "key1")
        assert list(find_pods(worker.services._replace(installation_id="another"))) == []
        orphan.remove()
    assert pods.live() == []


def test_a_pod_ends_with_headrace_run_even_if_that_is_killed(pods, processes, tmp_path):
    (config := tmp_path / "config.json").write_text(pods.config)
    peek = {"id": "peek", "type": "Shell", "commands": [f"! grep token {pods.kubeconfig}"]}
    flow = save(
        tmp_path / "flow.yaml", {"tasks": [peek, {"id": "pod", "type": POD_CREATE, "spec": pod_spec(HOLD)}]}
    )
    run = processes.start(HEADRACE, "run", flow, "--config", config)
    until(lambda: run.poll() is not None or pods.started())
    assert run.poll() is None  # So the script could not read the worker's login.
    run.send_signal(signal.SIGKILL)
    until(lambda: pods.list() == [])


def test_a_script_runs_once_through_a_stopped_and_a_killed_worker(pods, cluster, processes, tmp_path):
    """On real Kafka. The flow names no runner, and the workers have only what the chart gives them."""
    (config := tmp_path / "config.json").write_text(pods.config)

    def serve(disk):
        return processes.start(
            *(HEADRACE, "serve", "worker", "--kafka", cluster.address, "--prefix", cluster.prefix),
            *("--data-dir", tmp_path / disk, "--storage", tmp_path / "storage", "--port", free_port()),
            *("--config", config, "--container-engine", "kubernetes", "--drain", "PT0S"),
            env={"HEADRACE_ENCRYPTION_KEY": KEY},
        )

    def numbers():
        return [message for _, message in engine.lines(run) if message.isdigit()]

    def await_line(number):
        engine.until(lambda: str(number) in numbers())

    lines = [
        "seq 1 100",
        'echo \'::{"outputs": {"early": 1}}::\'',
        HOLD,
        "seq 101 200",
        HOLD,
        "seq 201 300",
        "cp in out",
    ]
    task = {"id": "job", "type": f"io.kestra.plugin.{SHELL}", "containerImage": IMAGE, "commands": lines}
    task |= {"inputFiles": {"in": "text"}, "outputFiles": ["out"]}
    roles = ("executor", "coordinator")
    with KafkaEngine(tmp_path, cluster, partitions=1, roles=roles, lease=5000, deliveries=100) as engine:
        first = serve("a")
        run = engine.start(engine.deploy({"tasks": [task]}))
        await_line(100)
        first.terminate()
        first.wait()
        pods.release()
        second = serve("b")
        await_line(200)
        second.kill()
        second.wait()
        pods.release()
        serve("c")
        ended = engine.end(run)
        await_line(300)
        job = ended.run("job")
        assert (ended.state, len(job["attempts"]), job["outputs"]["vars"]) == ("SUCCESS", 1, {"early": 1})
        assert job["deliveries"] >= 3
        assert all(each["attaches"] for each in job["redeliveries"][-2:])
        assert numbers() == [str(each) for each in range(1, 301)]
        with engine.installation.services.files.open("main", job["outputs"]["outputFiles"]["out"]) as file:
            assert file.read() == b"text"
    assert len([each for each in pods.started() if each.mains[0].lines]) == 1
    until(lambda: pods.list() == [])
