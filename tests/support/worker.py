"""The least of a worker that can run one task."""

import time
from concurrent.futures import ThreadPoolExecutor

import psutil

from streams.flow.fence import NO_FENCE, fence_of
from streams.tasks import Identity
from streams.tasks.testing import PluginRunner

IDENTITY = Identity("main", "acme.data", "Daily_Load", "exec1", "My_Task", "run1", 0, "key1")
TASK_FOLDER = "kestra:///acme/data/daily-load/executions/exec1/tasks/my-task/run1"
PROCESS = {"taskRunner": {"type": "io.kestra.plugin.core.runner.Process"}}
SECRETS = {
    "TOKEN": "hunter2-token",
    "DB": '{"password": "s3cr3t"}',
    "PEM": "first line of it\nab\nlast line of it\n",
}


class Worker(PluginRunner):
    def __init__(self, root, allow_process_fallback=False):
        super().__init__(root)
        self.services = self.services._replace(allow_process_fallback=allow_process_fallback)
        self.files, self.key_values = self.services.files, self.services.key_values
        self.work_root = self.services.work_root
        self.variables = {"flow": {"id": IDENTITY.flow_id, "namespace": IDENTITY.namespace}}
        self.identity, self.fence = IDENTITY, NO_FENCE
        for key, value in SECRETS.items():
            self.set_secret(key, value)

    def fence_in(self, **entry):
        """The next tasks are those of an author of only their namespace, with this entry of `fences`."""
        self.fence = fence_of({"main": entry}, "main", IDENTITY.namespace, [IDENTITY.namespace])

    def context(self):
        (context := super().context()).set_fence(self.fence)
        return context

    def run(self, type, properties=None, context=None, /, **more):
        """`type` may leave out `io.kestra.plugin.`."""
        name = f"io.kestra.plugin.{type}" if type.startswith(("core.", "scripts.")) else type
        return super().run(name, properties, context, **more)

    def cancel_when(self, is_ready, type, properties=None, /, **more):
        context = self.context()
        with ThreadPoolExecutor(1) as thread:
            outcome = thread.submit(self.run, type, properties, context, **more)
            try:
                eventually(lambda: outcome.done() or is_ready())
            finally:
                context.cancel()
            return outcome.result()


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
