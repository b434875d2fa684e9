"""A plugin that makes a worker's `kafka.Produce` stall at the point that its `client.id` names.

It leaves a file named as the point in `TEST_STALLS`, and goes on once there is one named `open`, whether or
not its task has been cancelled meanwhile.
"""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

import confluent_kafka

FOLDER = Path(os.environ["TEST_STALLS"])


class Producer(confluent_kafka.Producer):
    def __init__(self, settings):
        super().__init__(settings)
        self.name = settings.get("client.id", "")

    def stall(self, point, until="open"):
        if self.name.partition(".")[0] == point:
            (FOLDER / self.name).touch()
            while not (FOLDER / until).exists():
                time.sleep(0.02)
            return True
        return False

    def init_transactions(self, *seconds):
        self.stall("starting")
        super().init_transactions(*seconds)

    def flush(self, *seconds):
        if not (unsent := super().flush(*seconds)):
            self.stall("sending")
        return unsent

    def commit_transaction(self, *seconds):
        self.stall("before")
        if self.stall("during", until="die"):
            with suppress(confluent_kafka.KafkaException):
                super().commit_transaction(0.001)  # The request goes on in the background.
            os.kill(os.getpid(), signal.SIGKILL)
        try:
            super().commit_transaction(*seconds)
        finally:
            (FOLDER / f"tried-{self.name}").touch()
        self.stall("after")


confluent_kafka.Producer = Producer
