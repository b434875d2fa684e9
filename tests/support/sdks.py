"""Both major versions of `kestrapy`. They share a name, so the second is installed in a folder of its own."""

import fcntl
import subprocess
import sys
import warnings
from contextlib import contextmanager
from importlib import import_module
from tempfile import TemporaryDirectory

import pytest

from tests.support.programs import CACHE, MissingProgram

SECOND = "kestrapy==2.0.3"  # It needs no library that the first does not.


def second_folder():
    folder = CACHE / SECOND
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "sdk.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            with TemporaryDirectory(dir=CACHE) as stage:
                install = ["install", "--quiet", "--no-deps", "--target", f"{stage}/sdk", SECOND]
                done = subprocess.run([sys.executable, "-m", "pip", *install], capture_output=True, text=True)
                if done.returncode:
                    raise MissingProgram(f"pip cannot install {SECOND}: {done.stderr}")
                (CACHE / stage / "sdk").rename(folder)
    return folder


@contextmanager
def kestrapy(major):
    """Yields the package. No other version of it can be imported meanwhile."""
    with pytest.MonkeyPatch.context() as patch:
        if major == 2:
            patch.syspath_prepend(second_folder())
        try:
            with warnings.catch_warnings(action="ignore"):
                sdk = import_module("kestrapy")
            yield sdk
        finally:
            for name in [each for each in sys.modules if each.partition(".")[0] == "kestrapy"]:
                del sys.modules[name]
