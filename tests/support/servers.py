"""Real Redis, MariaDB and OpenSSH servers on loopback, each for the length of a `with` block."""

import socket
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from streams.runtime.kafka.broker import free_port
from tests.support.programs import program
from tests.support.waiting import until

PASSWORD = "p@ss/word"


@contextmanager
def _serving(command, folder, port):
    def answers():
        assert process.poll() is None, log.read_text()
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    with (log := Path(folder, "log")).open("wb") as sink:
        process = subprocess.Popen(list(map(str, command)), cwd=folder, stdout=sink, stderr=sink)
    try:
        until(answers)
        yield
    finally:
        process.kill()
        process.wait()


def certificate(folder):
    """Returns the paths of a self-signed certificate for 127.0.0.1, and of its key."""
    paths = Path(folder, "cert.pem"), Path(folder, "key.pem")
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes"]
    name = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    command = [program("openssl"), "req", "-x509", *key, *name, "-out", paths[0], "-keyout", paths[1]]
    subprocess.run(command, check=True, capture_output=True)
    return paths


@contextmanager
def redis_server():
    """Gives its plain port and its TLS port."""
    with TemporaryDirectory(prefix="headrace-redis-") as folder:
        port, tls_port, (cert, key) = free_port(), free_port(), certificate(folder)
        settings = {"bind": "127.0.0.1", "port": port, "save": "", "requirepass": PASSWORD}
        settings |= {
            "tls-port": tls_port,
            "tls-cert-file": cert,
            "tls-key-file": key,
            "tls-auth-clients": "no",
        }
        options = [word for name, value in settings.items() for word in (f"--{name}", value)]
        with _serving([program("redis-server"), *options], folder, tls_port):
            yield port, tls_port
