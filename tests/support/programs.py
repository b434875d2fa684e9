"""Programs from conda-forge, installed on first use and kept in the user's cache."""

import fcntl
import shutil
import subprocess
from pathlib import Path

CACHE = Path.home() / ".cache" / "headrace" / "programs"


def program(name, package):
    """The path of the program `name`. `package` may pin a version, as in `etcd=3.6`."""
    prefix = CACHE / package.replace("=", "-")
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "bin" / name).exists():
            if not shutil.which("micromamba"):
                raise RuntimeError(f"This needs {name}. Install micromamba, which will fetch {package}.")
            shutil.rmtree(prefix, ignore_errors=True)
            create = ["micromamba", "create", "--quiet", "--yes", "--prefix", prefix]
            subprocess.run([*create, "--override-channels", "--channel", "conda-forge", package], check=True)
    return prefix / "bin" / name
