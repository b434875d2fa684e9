"""Does a node's part with local processes: each container's arguments and environment, as they are rendered.

Only two things differ from a pod. A mount's path becomes a folder's, and each port becomes a free one.
`image.py` runs the same pods in real containers.
"""

import json
import os
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import mkdtemp

import httpx

from streams.runtime.kafka.broker import free_port
from tests.support.processes import HEADRACE
from tests.support.shared import CHECKOUT
from tests.support.waiting import until
from tests.system.helm.chart import of_kind, pod_of

START_SECONDS = 240
PROBE_SECONDS = 0.2
STARTING_AT_ONCE = 3
TIMED_OUT = re.compile(r"^Error: (Kafka did not |.*Kafka.*[Tt]imed out)", re.MULTILINE)
ENTRYPOINT = json.loads(
    re.search(r"^ENTRYPOINT (.*)", (CHECKOUT / "Dockerfile").read_text(), re.MULTILINE)[1]
)


def nested(mounts):
    """Yields each folder that is mounted inside another, and its place in that."""
    for path, folder in mounts.items():
        if outer := max((each for each in mounts if path.startswith(f"{each}/")), key=len, default=None):
            yield folder, mounts[outer] / Path(path).relative_to(outer)


def as_process(pod, spec, mounts, env):
    """Returns the arguments of `Popen` for a container."""
    for folder, link in nested(mounts):
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(folder)
    paths = re.compile("|".join(rf"(?<![\w/]){re.escape(path)}" for path in mounts))
    home = mounts["/var/lib/headrace"]
    moved = {name: paths.sub(lambda path: str(mounts[path[0]]), value) for name, value in env.items()}
    of_image = {"PATH": os.environ["PATH"], "HOME": str(home), "TMPDIR": str(mounts["/tmp"])}
    return {"args": [HEADRACE, *spec["args"]], "cwd": home, "env": of_image | moved}


class Container:
    def __init__(self, node, name, pod, spec):
        self.name, self.spec, self.port, self.metrics_port = name, spec, free_port(), free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._grace = pod.get("terminationGracePeriodSeconds", 30)
        volumes = {each["name"]: each for each in pod["volumes"]}
        mounts = {
            each["mountPath"]: node.volume(name, volumes.get(each["name"])) for each in spec["volumeMounts"]
        }
        env = {}
        for source in spec["envFrom"] or ():
            env |= node.secrets[source["secretRef"]["name"]]
        for each in spec["env"]:
            if "value" in each:
                env[each["name"]] = each["value"]
            elif (value := node.secret_value(**each["valueFrom"]["secretKeyRef"])) is not None:
                env[each["name"]] = value
        if "ports" in spec:
            ports = {each["name"]: str(each["containerPort"]) for each in spec["ports"]}
            assert ports == {"http": env["HEADRACE_PORT"], "metrics": env["HEADRACE_METRICS_PORT"]}
            env |= {"HEADRACE_PORT": str(self.port), "HEADRACE_METRICS_PORT": str(self.metrics_port)}
        assert ENTRYPOINT[-1] == Path(HEADRACE).name and "command" not in spec
        self.log = Path(mkdtemp(prefix=f"{name}-", dir=node.folder), "log")
        self._how = node.launch(pod, spec, mounts, env)
        self._run()
        node.containers.append(self)

    def _run(self):
        with self.log.open("wb") as sink:
            self.process = subprocess.Popen(**self._how, stdout=sink, stderr=sink)

    def _restart_if_timed_out(self):
        """A node restarts whatever fails. Here only a start that a busy broker has kept waiting may."""
        if self.process.poll() and TIMED_OUT.search(self.log.read_text()):
            self._run()

    def passes(self, probe):
        self._restart_if_timed_out()
        assert self.process.returncode is None, self.log.read_text()
        with suppress(httpx.TransportError):
            return httpx.get(
                self.url + self.spec[probe]["httpGet"]["path"], trust_env=False, verify=False
            ).is_success

    def await_ready(self):
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            until(lambda probe=probe: self.passes(probe), lambda: time.sleep(PROBE_SECONDS), START_SECONDS)

    def await_success(self):
        def has_ended():
            self._restart_if_timed_out()
            return self.process.returncode is not None

        until(has_ended, seconds=START_SECONDS)
        assert self.process.returncode == 0, self.log.read_text()

    def stop(self):
        """It must end well, and within its grace period."""
        self.process.terminate()
        assert self.process.wait(self._grace) == 0, self.log.read_text()


class Node:
    """`secrets` are the existing Secrets, by name and key. `pods` are those that a Service would send to."""

    launch = staticmethod(as_process)

    def __init__(self, folder, objects, secrets):
        self.folder, self.secrets = folder, secrets
        self.workloads = of_kind(objects, "StatefulSet", "Deployment")
        self.pods = {}
        self.containers = []
        self._objects = objects

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for each in self.containers:
            each.process.kill()
            each.process.wait()
            print(f"--- {each.name}\n{each.log.read_text()[-2000:]}")  # pytest shows it on a failure

    def install(self):
        for name, hook in of_kind(self._objects, "Job").items():
            for each in [Container(self, name, pod_of(hook), spec) for spec in pod_of(hook)["containers"]]:
                each.await_success()
        with ThreadPoolExecutor(STARTING_AT_ONCE) as pool:
            starts = {
                name: pool.map(partial(self._start, name), range(workload["spec"]["replicas"]))
                for name, workload in self.workloads.items()
            }
            self.pods = {name: list(pods) for name, pods in starts.items()}

    def roll(self, name):
        """A StatefulSet stops a pod before it starts its successor, and a Deployment after."""
        pods, is_stateful = self.pods[name], self.workloads[name]["kind"] == "StatefulSet"
        for number, old in reversed(list(enumerate(pods))):
            if is_stateful:
                old.stop()
            pods[number] = self._start(name, number)
            old.stop()

    def secret_value(self, name, key, optional):
        return self.secrets[name].get(key) if optional else self.secrets[name][key]

    def volume(self, pod, volume):
        """None is the claim of a StatefulSet's pod, which outlasts it."""
        if volume is None or "persistentVolumeClaim" in volume:
            kept = self.folder / (volume["persistentVolumeClaim"]["claimName"] if volume else f"data-{pod}")
            kept.mkdir(exist_ok=True)
            return kept
        folder, files = Path(mkdtemp(dir=self.folder)), {}
        if "secret" in volume:
            files = self.secrets[volume["secret"]["secretName"]]
        elif "configMap" in volume:
            files = of_kind(self._objects, "ConfigMap")[volume["configMap"]["name"]]["data"]
        for name, text in files.items():
            (folder / name).write_text(text)
        return folder

    def _start(self, name, number):
        pod = pod_of(self.workloads[name])
        container = Container(self, f"{name}-{number}", pod, *pod["containers"])
        container.await_ready()
        return container
