"""A real Apache Kafka on this machine, for development and tests. It needs Java, and no Docker."""

import base64
import fcntl
import os
import re
import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, Self
from uuid import uuid4

from streams.runtime.errors import SetupError

# Not 4.3 or 4.4, which can leave a committed transaction open for ever (KAFKA-20734).
KAFKA = "org.apache.kafka:kafka_2.13:4.2.2+org.slf4j:slf4j-simple:1.7.36"
JAVA_MIN = 17
START_SECONDS = 120
STOP_SECONDS = 30

_GET_JAVA = (
    f"Install Java {JAVA_MIN} or later (`apt-get install default-jre-headless`, `brew install openjdk`), "
    "or point JAVA_HOME at one."
)


# The kernel hands out none of these, so one stays free while a JVM starts. Each process begins at its own.
_PORTS, _TURNS = range(10_100, 30_000), count(os.getpid() * 1009)  # Browsers refuse 10080.


def free_port() -> int:
    for _ in _PORTS:
        port = _PORTS[next(_TURNS) % len(_PORTS)]
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError("No port on 127.0.0.1 is free")


class LocalBroker:
    """One Kafka process that is broker and controller, on loopback. `settings` override its properties."""

    def __init__(
        self,
        directory: Path,
        port: int,
        *,
        report: Callable[[str], None] = lambda _: None,
        settings: Mapping[str, object] | None = None,
        java_options: Sequence[str] = (),
    ) -> None:
        self.address = f"127.0.0.1:{port}"
        self.process: subprocess.Popen[bytes] | None = None
        self._directory = directory.resolve()
        self._port = port
        self._report = report
        self._settings = settings or {}
        self._java_options = java_options

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        java = [_find_java(), "-Xmx1g", *self._java_options]
        java += "-cp", os.pathsep.join(map(str, _fetch_jars(self._report)))
        if self._listening():
            raise SetupError(f"Port {self._port} is in use, so Kafka cannot listen there.")
        self._report(f"Starting Apache Kafka on {self.address}")
        self._directory.mkdir(parents=True, exist_ok=True)
        properties, output = self._directory / "server.properties", self._directory / "server.log"
        properties.write_text("".join(f"{key}={value}\n" for key, value in self._properties().items()))
        with output.open("wb") as sink:
            if not (self._directory / "data" / "meta.properties").exists():
                new_id = base64.urlsafe_b64encode(uuid4().bytes)[:22].decode()
                cluster = self._settings.get("cluster.id") or new_id
                tool = [*java, "kafka.tools.StorageTool", "format", f"--cluster-id={cluster}"]
                # If this fails, so does the start, which says where the log is.
                subprocess.run([*tool, "-c", str(properties)], stdout=sink, stderr=sink, check=False)
            # It gets a session of its own, so that Ctrl-C stops the engine before its broker.
            self.process = subprocess.Popen(
                [*java, "kafka.Kafka", str(properties)],
                stdin=subprocess.DEVNULL,
                stdout=sink,
                stderr=sink,
                start_new_session=True,
            )
        try:
            self._await_start(self.process, output)
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        if self.process:
            self.process.terminate()
            try:
                self.process.wait(STOP_SECONDS)
            except subprocess.TimeoutExpired:
                self.process.kill()
                self.process.wait()

    def _await_start(self, process: subprocess.Popen[bytes], output: Path) -> None:
        deadline = time.monotonic() + START_SECONDS
        while b"Kafka Server started" not in output.read_bytes():
            if process.poll() is not None or time.monotonic() > deadline:
                raise SetupError(f"Kafka did not start. Its log is {output}")
            time.sleep(0.1)

    def _listening(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self._port)) == 0

    def _properties(self) -> dict[str, object]:
        controller = f"127.0.0.1:{free_port()}"
        return {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{controller}",
            "log.dirs": (self._directory / "data").as_posix(),
            "auto.create.topics.enable": "false",
            "group.initial.rebalance.delay.ms": 0,
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.abort.timed.out.transaction.cleanup.interval.ms": 1000,
            **self._settings,
        }


def _find_java() -> str:
    home = os.environ.get("JAVA_HOME")
    java = shutil.which("java", path=Path(home, "bin") if home else None)
    if java is None:
        raise SetupError(f"A local Kafka needs Java, and none was found. {_GET_JAVA}")
    banner = subprocess.run([java, "-version"], capture_output=True, text=True, check=False).stderr
    version = re.search(r'version "(\d+)', banner)
    if not version or int(version[1]) < JAVA_MIN:
        raise SetupError(f"{java} is not Java {JAVA_MIN} or later. {_GET_JAVA}")
    return java


def _fetch_jars(report: Callable[[str], None]) -> list[Path]:
    """jgo caches the jars, so only the first start downloads."""
    import jgo
    from jgo.config import GlobalSettings
    from jgo.maven import PythonResolver

    @contextmanager
    def progress(name: str, size: int) -> Iterator[Callable[[int], None]]:
        if name.endswith(".jar"):
            report(f"Fetching {name} ({size / 1e6:.1f} MB)")
        yield lambda _: None

    class Resolver(PythonResolver):
        def download(self, artifact: Any) -> Path | None:
            try:
                return super().download(artifact)
            except BaseException:  # Half a jar must not stay in the cache and pass for a whole one.
                artifact.cached_path.unlink(missing_ok=True)
                raise

    try:
        cache = Path(GlobalSettings.load().repo_cache)
        cache.mkdir(parents=True, exist_ok=True)
        with _locked(cache):  # Two first starts would otherwise write the same jars.
            return list(jgo.build(KAFKA, resolver=Resolver(progress_callback=progress)).all_jars)
    except (OSError, RuntimeError) as error:
        raise SetupError(f"Cannot fetch Apache Kafka's jars: {error}") from error


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """A lock on the folder itself needs no right to write there."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
