"""A Python script's `dependencies`. Each run gets a folder of its own, which uv fills from its cache."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from streams.tasks import Context, TaskError

DEFAULT_PYTHON = "3.13"  # the version in a container

_IMAGE_VERSION = re.compile(r"python[:/-]?(3\.\d+)")
_LOGIN_IN_URL = re.compile(r"(?<=://)[^/\s]*@")
_SETTING = re.compile(r"UV_\w+|XDG_(CACHE|CONFIG|DATA)_HOME")


@dataclass
class Dependencies:
    dependencies: Sequence[str] = ()
    python_version: str | None = None
    dependency_cache_enabled: bool = True

    def __post_init__(self) -> None:
        if self.python_version and not re.fullmatch(r"3\.([2-9]|\d\d)(\.\d+)?", self.python_version):
            raise TaskError(f'`pythonVersion` is {self.python_version}; write it in quotes, such as "3.10"')

    def install(
        self, context: Context, into: Path, env: Mapping[str, str], image: str | None
    ) -> dict[str, str]:
        """Installs for a container of that image, or else for the worker. Returns the script's variables."""
        from streams.tasks.confinement.process import inherited_environment
        from streams.tasks.scripts.throwaway import activated

        inherited, packages = inherited_environment(), into / "packages"
        given = {**_workers_variables(context), **env}
        settings = {name: each for name, each in given.items() if _SETTING.fullmatch(name)}
        path, added = (inherited if image else {**inherited, **env})["PATH"], dict[str, str]()
        if self.python_version and not image:
            make = ["venv", "--no-project", f"--python={self.python_version}", str(into / "python")]
            _uv(context, f"Python {self.python_version} cannot be found", make, inherited | settings)
            added = activated(into / "python", path)
            path = added["PATH"]
        if not self.dependencies:
            return added
        target = self._for_image(image) if image else []
        self._fill(context, packages, target, inherited | settings | {"PATH": path})
        added["PYTHONPATH"] = os.pathsep.join(filter(None, [str(packages), env.get("PYTHONPATH")]))
        if not image:  # The packages' programs name the worker's Python, which a container lacks.
            added["PATH"] = os.pathsep.join([str(packages / "bin"), path])
        return added

    def _fill(self, context: Context, packages: Path, target: list[str], env: Mapping[str, str]) -> None:
        def attempt(*flags: str) -> None:
            install = ["pip", "install", "--python=python3", f"--target={packages}", *target, *flags]
            _uv(context, "the dependencies cannot be installed", [*install, "--", *self.dependencies], env)

        if not self.dependency_cache_enabled:
            attempt("--no-cache")
            return
        try:
            attempt("--offline")
        except TaskError:
            context.log("INFO", f"fetching {', '.join(self.dependencies)}")
            attempt()

    def _for_image(self, image: str) -> list[str]:
        """uv's flags for an image. They allow only wheels, as the worker cannot build for another system."""
        named = _IMAGE_VERSION.search(image)
        version = self.python_version or (named[1] if named else DEFAULT_PYTHON)
        machine = os.uname().machine.replace("arm64", "aarch64")
        library = "musl" if "alpine" in image else "gnu"
        return [
            f"--python-version={version}",
            f"--python-platform={machine}-unknown-linux-{library}",
            "--no-build",
        ]


def _workers_variables(context: Context) -> Mapping[str, str]:
    """The worker's variables. A package's build can read them, so only trusted tenants get its logins."""
    from streams.tasks.confinement.sandbox import TRUSTED_TENANT

    is_trusted = context.identity.tenant in (TRUSTED_TENANT, *context.services.identity_borrowers)
    if is_trusted and context.fence.allows("identity"):
        return os.environ
    # The index stays, or a private package's name would be looked up in the public one.
    kept = (name for name in os.environ if not name.endswith(("PASSWORD", "TOKEN", "USERNAME")))
    return {name: _LOGIN_IN_URL.sub("", os.environ[name]) for name in kept}


def _uv(context: Context, failure: str, arguments: list[str], env: Mapping[str, str]) -> None:
    from uv import find_uv_bin

    from streams.tasks.confinement.process import run_tool
    from streams.tasks.confinement.sandbox import require_confinement, sandbox_of

    require_confinement(context)  # A package's build runs its code.
    run_tool(context, failure, [find_uv_bin(), "--quiet", *arguments], env, sandbox_of(context))
