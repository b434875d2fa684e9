"""Puts Java plugins in the plugin folder. Each is made ready beside it, so a failure changes nothing."""

import fcntl
import hashlib
import re
import shutil
import subprocess
import zipfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from streams.tasks.errors import TaskError
from streams.tasks.java.folder import BRIDGE_SOURCES, KESTRA_LOCK, PluginFolder, class_path, types_in
from streams.tasks.java.jdk import JAVA_MIN, java_program
from streams.tasks.java.maven import Repository, parse_artifact

Progress = Callable[[str, int, int | None], None]  # what is being done, how much of it, and out of how much

_DOWNLOADS_AT_ONCE = 8
_QUICK_START = "-XX:TieredStopAtLevel=1"
_VERSION_SUFFIX = re.compile(r"-\d+\.\d.*")


def install(
    folder: PluginFolder, sources: Sequence[str], repository: Repository, progress: Progress
) -> list[Path]:
    """Installs jars or Maven artifacts, each in place of its other versions. Returns their folders."""
    wanted = [Path(each) if each.endswith(".jar") else parse_artifact(each) for each in sources]
    java = java_program("java")
    with _staging(folder) as stage:
        jars = [
            _copy(each, stage)
            if isinstance(each, Path)
            else repository.fetch(
                artifact := repository.pinned(each),
                _new_folder(stage, artifact.name),
                progress=lambda done, size: progress(f"Fetching {artifact.file_name}", done, size),
            )
            for each in wanted
        ]
        if not folder.runtime.exists():
            _build_runtime(folder, _new_folder(stage, ".runtime"), repository, progress)
        for jar in jars:
            progress(f"Reading the types of {jar.name}", 0, None)
            _record_types(java, folder.runtime, jar)
        _refuse_shared_types([jar.parent for jar in jars], folder)
        for jar in jars:
            if (place := folder.plugins / jar.parent.name).exists():
                place.rename(stage / f".old-{place.name}")
            jar.parent.rename(place)
    return [folder.plugins / jar.parent.name for jar in jars]


def uninstall(folder: PluginFolder, name: str) -> None:
    if (place := folder.plugins / name) not in (installed := folder.installed()):
        names = ", ".join(each.name for each in installed) or "none"
        raise TaskError(f"no Java plugin is named {name}; {folder.path} has {names}")
    with _staging(folder) as stage:
        place.rename(stage / name)


@contextmanager
def _staging(folder: PluginFolder) -> Iterator[Path]:
    folder.plugins.mkdir(parents=True, exist_ok=True)
    with (folder.path / "lock").open("w") as lock, TemporaryDirectory(dir=folder.path) as stage:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield Path(stage)


def _new_folder(stage: Path, name: str) -> Path:
    if (made := stage / name).exists():
        raise TaskError(f"{name} is given twice; one version of each plugin is installed")
    made.mkdir()
    return made


def _copy(jar: Path, stage: Path) -> Path:
    if not zipfile.is_zipfile(jar):
        raise TaskError(f"{jar} is not a jar" if jar.exists() else f"there is no file {jar}")
    # Kestra's own folders name a jar GROUP__ARTIFACT__VERSION.
    parts = jar.stem.split("__")
    name = parts[1] if len(parts) > 2 else _VERSION_SUFFIX.sub("", jar.stem)
    return Path(shutil.copyfile(jar, _new_folder(stage, name) / jar.name))


def _build_runtime(folder: PluginFolder, runtime: Path, repository: Repository, progress: Progress) -> None:
    javac = java_program("javac")

    def obtain(line: str) -> None:
        coordinates, sha256 = line.split()
        artifact = parse_artifact(coordinates)
        for earlier in folder.path.glob(f"runtime-*/{artifact.file_name}"):
            if hashlib.sha256(earlier.read_bytes()).hexdigest() == sha256:
                shutil.copyfile(earlier, runtime / earlier.name)
                return
        repository.fetch(artifact, runtime, sha256)

    lines = [line for line in KESTRA_LOCK.read_text().splitlines() if not line.startswith("#")]
    with ThreadPoolExecutor(_DOWNLOADS_AT_ONCE) as pool:
        for done, _ in enumerate(pool.map(obtain, lines), 1):
            progress("Fetching Kestra's core", done, len(lines))
    progress("Compiling the bridge", 0, None)
    options = [f"-J{_QUICK_START}", "-proc:none", f"--release={JAVA_MIN}", "-cp", class_path(runtime)]
    sources = BRIDGE_SOURCES.glob("*.java")
    _run("the bridge does not compile", [javac, *options, "-d", runtime / "classes", *sources])
    _record_types(java_program("java"), runtime, next(runtime.glob("core-*.jar")))
    runtime.rename(folder.runtime)


def _record_types(java: Path, runtime: Path, jar: Path) -> None:
    command: list[str | Path] = [
        java,
        _QUICK_START,
        "-cp",
        class_path(runtime),
        "io.kestra.core.runners.Types",
        jar,
    ]
    version = next(runtime.glob("core-*.jar")).stem.removeprefix("core-")
    _run(f"{jar.name} does not load; it may need another Kestra than {version}, or a newer Java", command)
    if not types_in(jar.parent):
        raise TaskError(f"{jar.name} has no task or trigger of Kestra's")


def _refuse_shared_types(new: Sequence[Path], folder: PluginFolder) -> None:
    owners: dict[str, str] = {}
    for plugin in {each.name: each for each in (*folder.installed(), *new)}.values():
        for name in types_in(plugin):
            if (owner := owners.setdefault(name, plugin.name)) != plugin.name:
                raise TaskError(f"{owner} and {plugin.name} both have {name}; install only one of them")


def _run(failure: str, command: Sequence[str | Path]) -> None:
    ended = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", check=False
    )
    if ended.returncode:
        causes = [line for line in ended.stderr.splitlines() if not line.startswith(("\t", "Picked up"))]
        raise TaskError("\n".join([f"{failure}:", *causes[:10]]))
