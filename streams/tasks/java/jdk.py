"""Finds a Java that is new enough for Kestra's plugins."""

import os
import re
import shutil
from pathlib import Path

from streams.tasks.errors import TaskError

JAVA_MIN = 21


def java_program(name: str) -> Path:
    """`java` or `javac`, from JAVA_HOME, from the PATH, or from where Linux keeps its JDKs."""
    homes = [Path(home) for home in [os.environ.get("JAVA_HOME")] if home]
    homes += [Path(found).resolve().parent.parent for found in [shutil.which(name)] if found]
    for home in [*homes, *sorted(Path("/usr/lib/jvm").glob("*"), reverse=True)]:
        if (program := home / "bin" / name).exists() and _version(home) >= JAVA_MIN:
            return program.resolve()
    raise TaskError(
        f"Java plugins need `{name}` from a JDK {JAVA_MIN} or later, and none was found. Install one "
        "(`apt-get install openjdk-21-jdk-headless`, `brew install openjdk`, or from https://adoptium.net), "
        "and point JAVA_HOME at it"
    )


def _version(home: Path) -> int:
    release = home / "release"
    found = release.is_file() and re.search(r'^JAVA_VERSION="(\d+)', release.read_text(), re.MULTILINE)
    return int(found[1]) if found else 0
