"""The programs that tests need besides Python and Java, and where each comes from.

`.ci/test --all` runs this file, so it imports only the standard library.
"""

import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path

CACHE = Path.home() / ".cache" / "headrace" / "programs"

# `.ci/test --all` installs these packages with apt.
DEBIAN = {
    "busybox": "busybox-static",
    "chromium": "chromium fonts-dejavu-core",
    "curl": "curl",
    "docker-registry": "docker-registry",
    "firefox": "firefox-esr",
    "git": "git",
    "initdb": "postgresql",
    "jq": "jq",
    "kcat": "kcat",
    "libnss_wrapper.so": "libnss-wrapper",
    "mariadb-install-db": "mariadb-server-core mariadb-client-core",
    "mariadbd": "mariadb-server-core",
    "lua": "lua5.4",
    "newuidmap": "uidmap",
    "node": "nodejs",
    "npm": "npm",
    "openssl": "openssl",
    "perl": "perl",
    "pgbouncer": "pgbouncer",
    "redis-server": "redis-server",
    "php": "php-cli",
    "ruby": "ruby",
    "runc": "runc",
    "ssh": "openssh-client",
    "ssh-keygen": "openssh-client",
    "sshd": "openssh-server",
}
# If micromamba is installed, it fetches these packages into the cache on first use.
CONDA_FORGE = {
    "ansible-playbook": "ansible-core",
    "docker": "docker-cli",
    "etcd": "etcd",
    "helm": "kubernetes-helm",
    "javac": "openjdk",
    "kube-apiserver": "kubernetes-server",
    "kube-controller-manager": "kubernetes-server",
    "kube-scheduler": "kubernetes-server",
    "podman": "podman",
    "prometheus": "prometheus",
    "vault": "vault",
    "weed": "seaweedfs",
}
OTHER_NAMES = {"chromium": "chromium-browser", "firefox": "firefox-esr"}


class MissingProgram(Exception):
    """Skips the test that raises it. Under `--all` the test fails."""


def program(name):
    """Returns the path of a program. A test calls this even if only the code under test runs the program."""
    if name in CONDA_FORGE:
        return from_conda_forge(name, CONDA_FORGE[name])
    package = DEBIAN[name]
    if found := _find(name):
        return found
    raise MissingProgram(f"{name} is not installed. On Debian: apt-get install {package}")


def from_conda_forge(name, package):
    prefix = CACHE / package
    path = prefix / "bin" / name
    if shutil.which("micromamba"):
        CACHE.mkdir(parents=True, exist_ok=True)
        with (CACHE / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                shutil.rmtree(prefix, ignore_errors=True)
                create = ["micromamba", "create", "--quiet", "--yes", "--prefix", prefix]
                channel = ["--override-channels", "--channel", "conda-forge"]
                subprocess.run([*create, *channel, package], check=True)
    if found := path if path.exists() else _find(name):
        return found
    raise MissingProgram(f"{name} is not installed. Install it, or micromamba, which fetches {package}.")


def _find(name):
    if name.endswith(".so"):
        return next(Path("/usr/lib").glob(f"*/{name}"), None)
    # Debian keeps PostgreSQL's server and PgBouncer off a user's PATH.
    postgres = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: -float(path.parent.name))
    path = os.pathsep.join([*map(str, postgres), os.environ["PATH"], "/usr/sbin"])
    found = shutil.which(OTHER_NAMES.get(name, name), path=path) or shutil.which(name, path=path)
    return found and Path(found)


if __name__ == "__main__":
    if sys.argv[1:] == ["fetch"]:
        try:
            for name in CONDA_FORGE:
                program(name)
        except MissingProgram as missing:
            sys.exit(str(missing))
    else:
        print(*sorted({package for name, package in DEBIAN.items() if not _find(name)}))
