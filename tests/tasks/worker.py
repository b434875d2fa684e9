"""The least of a worker that can run one task."""

import base64
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

from streams.storage import Files, KeyValues, Secrets
from streams.tasks import Context, Identity, Services, run_task

IDENTITY = Identity("main", "acme.data", "Daily_Load", "exec1", "My_Task", "run1", 0, "key1")
TASK_FOLDER = "kestra:///acme/data/daily-load/executions/exec1/tasks/my-task/run1"
SECRETS = {
    "TOKEN": "hunter2-token",
    "DB": '{"password": "s3cr3t"}',
    "PEM": "first line of it\nab\nlast line of it\n",
}


class Worker:
    def __init__(self, root, allow_process_fallback=False):
        self.files = Files(root / "storage")
        self.key_values = KeyValues(self.files)
        self.work_root = root / "work"
        secrets = Secrets({f"SECRET_{k}": base64.b64encode(v.encode()).decode() for k, v in SECRETS.items()})
        self.services = Services(self.files, self.key_values, secrets, self.work_root, allow_process_fallback)
        self.variables = {"flow": {"id": IDENTITY.flow_id, "namespace": IDENTITY.namespace}}
        self.identity = IDENTITY
        self.directory = None
        self.logs = []

    def context(self):
        return Context(
            self.services, self.identity, self.variables, lambda *line: self.logs.append(line), self.directory
        )

    def run(self, type, properties=None, context=None, /, **more):
        """`type` may leave out `io.kestra.plugin.`, and a property's name may end in `_`."""
        name = f"io.kestra.plugin.{type}" if type.startswith(("core.", "scripts.")) else type
        context = context or self.context()
        try:
            return run_task(name, (properties or {}) | {k.rstrip("_"): v for k, v in more.items()}, context)
        finally:
            context.close()

    def outputs(self, type, properties=None, /, **more):
        outcome = self.run(type, properties, **more)
        assert outcome.state == "SUCCESS", outcome.error
        return outcome.outputs

    def error(self, type, properties=None, /, **more):
        outcome = self.run(type, properties, **more)
        assert outcome.state == "FAILED"
        return outcome.error

    def cancel_when(self, is_ready, type, properties=None, /, **more):
        context = self.context()
        with ThreadPoolExecutor(1) as thread:
            outcome = thread.submit(self.run, type, properties, context, **more)
            try:
                eventually(lambda: outcome.done() or is_ready())
            finally:
                context.cancel()
            return outcome.result()

    def store(self, content, uri="kestra:///given/file.txt"):
        with self.files.create(self.identity.tenant, uri) as file:
            file.write(content.encode() if isinstance(content, str) else content)
        return uri

    def read_bytes(self, uri):
        with self.files.open(self.identity.tenant, uri) as file:
            return file.read()

    def read(self, uri):
        return self.read_bytes(uri).decode()

    def messages(self, level="INFO"):
        return [message for each, message in self.logs if each == level]


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
