"""`headrace serve` processes that can be killed, frozen and robbed of their disks."""

import shutil
import signal
from functools import partial

from tests.support.processes import HEADRACE


class Replica:
    def __init__(self, name, processes, arguments, program=(HEADRACE,)):
        self.name = name
        self.process = None
        self.crashes = []
        self._processes = processes
        self._disk = processes.directory / name
        storage = processes.directory / "storage"
        self._launch = partial(
            processes.start, *program, "serve", *arguments, "--data-dir", self._disk, "--storage", storage
        )

    @property
    def output(self):
        return self._processes.output(self.process)

    @property
    def is_ready(self):
        return self.process is not None and self.process.poll() is None and "Ready:" in self.output

    def start(self):
        self.process = self._launch()

    def supervise(self):
        """Starts it again if it has ended unasked, as Kubernetes would.

        To refuse to start while Kafka is away is no crash.
        """
        if self.process and (status := self.process.poll()) is not None:
            output = self.output
            if status != 2 or "Ready:" in output or "Kafka" not in output:
                self.note_crash(self.process, "ended by itself")
            self.start()

    def note_crash(self, process, how):
        last_words = self._processes.output(process)[-1500:]
        self.crashes.append(f"{self.name} {how}, and its status is {process.returncode}: {last_words}")

    def end(self, number):
        """Sends the signal, and gives the process, which is no longer supervised."""
        self.supervise()
        process, self.process = self.process, None
        process.send_signal(number)
        return process

    def kill(self):
        self.end(signal.SIGKILL).wait()

    def wipe(self):
        if self._disk.exists():
            shutil.rmtree(self._disk)

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)
