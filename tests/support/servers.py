"""Real Redis, MariaDB and OpenSSH servers on loopback, each for the length of a `with` block."""

import getpass
import os
import socket
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

from streams.runtime.kafka.broker import free_port
from tests.support.programs import program
from tests.support.waiting import until

PASSWORD = "p@ss/word"

_NOBODY = 65534


@contextmanager
def serving(command, folder, port, **options):
    def answers():
        assert process.poll() is None, log.read_text()
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    with (log := Path(folder, "log")).open("wb") as sink:
        process = subprocess.Popen(list(map(str, command)), cwd=folder, stdout=sink, stderr=sink, **options)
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
        with serving([program("redis-server"), *options], folder, tls_port):
            yield port, tls_port


@contextmanager
def mariadb_server():
    """Gives its port and the path of its certificate. The user is `test`."""
    with TemporaryDirectory(prefix="headrace-mariadb-") as folder:
        port, (cert, key), server = free_port(), certificate(folder), program("mariadbd")
        common = ["--no-defaults", f"--datadir={folder}/data", f"--user={getpass.getuser()}"]
        common += ["--innodb-log-file-size=4M", "--innodb-flush-log-at-trx-commit=0", "--debug-no-sync"]
        install = [program("mariadb-install-db"), *common, "--force", "--skip-test-db"]
        subprocess.run(install, check=True, capture_output=True, cwd=folder)
        Path(folder, "init.sql").write_text(f"GRANT ALL ON *.* TO test IDENTIFIED BY '{PASSWORD}';\n")
        settings = {"bind-address": "127.0.0.1", "port": port, "socket": f"{folder}/socket"}
        settings |= {"ssl-cert": cert, "ssl-key": key, "init-file": f"{folder}/init.sql"}
        settings |= {"character-set-server": "utf8mb4", "default-time-zone": "+09:00", "skip-name-resolve": 1}
        with serving(
            [server, *common, *(f"--{name}={each}" for name, each in settings.items())], folder, port
        ):
            yield port, cert


@contextmanager
def openssh_server():
    """Runs without privileges. Its one user is made up, and has a key of its own."""
    with TemporaryDirectory(prefix="headrace-sshd-") as name:
        port, folder = free_port(), Path(name)
        user, group = (os.geteuid(), os.getegid()) if os.geteuid() else (_NOBODY, _NOBODY)
        (folder / "home").mkdir()
        (folder / "passwd").write_text(f"test:x:{user}:{group}::{folder}/home:/bin/sh\n")
        (folder / "group").write_text(f"test:*:{group}:\n")
        for key in ("host", "user"):
            subprocess.run(
                [program("ssh-keygen"), "-qt", "ed25519", "-N", "", "-f", folder / key], check=True
            )
        (folder / "config").write_text(
            f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
            "PidFile none\nStrictModes no\nPasswordAuthentication no\nAcceptEnv HEADRACE_* TEST_*\n"
            "Subsystem sftp internal-sftp\n"
        )
        for path in (folder, *folder.iterdir()):
            os.chown(path, user, group)
        env = {f"NSS_WRAPPER_{each.upper()}": folder / each for each in ("passwd", "group")}
        env["LD_PRELOAD"] = program("libnss_wrapper.so")
        command = [program("sshd"), "-De", "-f", folder / "config"]
        with serving(command, folder, port, env=env, user=user, group=group):
            yield SimpleNamespace(
                login={"host": "127.0.0.1", "port": port, "username": "test"},
                home=folder / "home",
                key=(folder / "user").read_text(),
                known_hosts=f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}",
            )
