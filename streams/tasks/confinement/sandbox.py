"""What a flow's code may touch: the whole machine, but for the engine's files and other tasks' folders.

This file decides, and `launcher.py` has the kernel enforce it.
"""

import atexit
import os
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from streams.tasks.base_context import BaseContext
from streams.tasks.confinement.launcher import FULL, MECHANISMS, NONE, READ
from streams.tasks.errors import TaskError
from streams.tasks.java.folder import plugin_folder

TRUSTED_TENANT = "main"

_CONFINE = (sys.executable, "-I", "-S", str(Path(__file__).with_name("launcher.py")))


class Sandbox(NamedTuple):
    hidden: tuple[Path, ...]
    own: tuple[Path, ...]  # folders among the hidden ones that stay open

    def wrap(self, command: Sequence[str], env: Mapping[str, str]) -> tuple[Sequence[str], Mapping[str, str]]:
        """Wraps a command, whose first word is an absolute path, and its variables to run in the sandbox."""
        if (mechanism := kernel_mechanism()) is None:
            return command, env
        rules = self._rules()
        if "HOME" in env and _access(env["HOME"], rules) == NONE:
            env = {**env, "HOME": _spare_home().name}
        if mechanism == "landlock" and self.own and any(_temporary_dir() in path.parents for path in rules):
            env = {**env, "TMPDIR": tempfile.mkdtemp(dir=self.own[0])}  # The usual one takes no new files.
        words = [f"{access}:{path}" for path, access in rules.items()]
        escaped = {f"_{name}": value for name, value in env.items()}
        return [*_CONFINE, mechanism, *words, "--", *command], escaped

    def check(self, path: Path | str, *, writing: bool = False) -> None:
        """Raises TaskError if a script could not open the path. The worker asks before it opens one."""
        if _access(path, self._rules() | {Path("/proc"): NONE}) < (FULL if writing else READ):
            raise TaskError(f"{path} belongs to the engine, so a flow cannot use it")

    def _rules(self) -> dict[Path, int]:
        hidden = (Path(os.path.realpath(path)) for path in (*self.hidden, *_disks()))
        code = [*_code(), *filter(Path.exists, [plugin_folder().path])]
        return dict.fromkeys(code, READ) | dict.fromkeys(hidden, NONE) | dict.fromkeys(self.own, FULL)


def sandbox_of(context: BaseContext, *, with_folders: bool = True) -> Sandbox:
    """Returns a task's sandbox. Without the task's folders, it is the same for every task of a worker."""
    services = context.services
    services.work_root.mkdir(parents=True, exist_ok=True)
    own = context.folders if with_folders else ()
    return Sandbox((services.work_root, *services.private_paths), own)


def require_confinement(context: BaseContext, *, is_java: bool = False) -> None:
    """Refuses to run a flow's code on the worker if its fence says so, or if it cannot be confined."""
    if not is_java:
        context.fence.check_runner("Process", ", as which any code on the worker counts")
    is_trusted = context.identity.tenant == TRUSTED_TENANT and context.fence.rules is None
    if not is_trusted and kernel_mechanism() is None:
        raise TaskError(
            "this worker cannot keep code from the engine's keys and files, so only the tenant "
            f"{TRUSTED_TENANT} may run any on it, and only outside a fence; use the Docker runner, "
            "or a worker on Linux with user namespaces or Landlock"
        )


@cache
def kernel_mechanism() -> str | None:
    """The first mechanism for confining a process that works on this machine."""
    import subprocess

    if sys.platform != "linux":
        return None
    for mechanism in MECHANISMS:
        trial = [*_CONFINE, mechanism, f"{NONE}:/dev/shm", f"{READ}:/etc", "--", "/bin/sh", "-c", ""]
        if subprocess.run(trial, env={}, cwd="/", capture_output=True, check=False).returncode == 0:
            return mechanism
    return None


def _access(path: Path | str, rules: Mapping[Path, int]) -> int:
    real = Path(os.path.realpath(path))
    return next((rules[each] for each in (real, *real.parents) if each in rules), FULL)


@cache
def _spare_home() -> "tempfile.TemporaryDirectory[str]":
    """A home for scripts, if the worker's own is its data dir. It lasts as long as the worker."""
    home = tempfile.TemporaryDirectory(prefix="headrace-home-", ignore_cleanup_errors=True)
    atexit.register(home.cleanup)
    return home


@cache
def _code() -> list[Path]:
    """The paths that the engine imports from. In a folder where scripts write, only the modules count."""
    modules = [
        getattr(each, "__file__", None) for name, each in sys.modules.copy().items() if "." not in name
    ]
    places = [*sys.path, sys.executable, *(each.removesuffix("__init__.py") for each in modules if each)]
    if sys.prefix != sys.base_prefix:
        places.append(sys.prefix)
    shared = [_temporary_dir(), Path(os.path.realpath(os.path.expanduser("~")))]  # noqa: PTH111
    found = {Path(place).resolve() for place in places}
    return _outermost(path for path in found if not any(each.is_relative_to(path) for each in shared))


@cache
def _disks() -> list[Path]:
    """The readable block devices, from which root could read any file."""
    return [each for each in Path("/dev").iterdir() if each.is_block_device() and os.access(each, os.R_OK)]


def _outermost(paths: Iterable[Path]) -> list[Path]:
    distinct = set(paths)
    return [path for path in distinct if distinct.isdisjoint(path.parents)]


def _temporary_dir() -> Path:
    return Path(tempfile.gettempdir()).resolve()
