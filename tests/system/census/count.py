"""Lists what a release of Kestra's core lets a flow use.

    python -m tests.system.census.count 1.3.19

It has Maven fetch `io.kestra:core` and its sources, and writes `1.3.19.txt` beside this file. Each line is a
kind, a name, and that name's properties. The name `*` has those that all of its kind share.
"""

import re
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZipFile

BASES = {
    "io.kestra.core.models.tasks.Task": "task",
    "io.kestra.core.models.triggers.AbstractTrigger": "trigger",
    "io.kestra.core.models.conditions.Condition": "condition",
    "io.kestra.core.models.flows.Input": "input",
    "io.kestra.core.models.tasks.runners.TaskRunner": "runner",
}
_FIELD = re.compile(
    r"^    (?:(?:private|protected|public|final) )*(?!static |transient )"
    r"[A-Za-z][\w.]*(?:<.*?>)? (\w+)(?: =|;)",
    re.MULTILINE,
)
_NAMED_ELSEWHERE = {
    "renderFunction.functionName()": "render",
    "renderOnceFunction.functionName()": "renderOnce",
    "BoundedRangeFunction.NAME": "range",
}
_TEXT_BLOCK = re.compile(r'""".*?"""', re.DOTALL)


class Sources:
    def __init__(self, jar):
        self._classes = {
            name.removesuffix(".java").replace("/", "."): _TEXT_BLOCK.sub("", jar.read(name).decode())
            for name in jar.namelist()
            if name.endswith(".java")
        }

    def __getitem__(self, name):
        return self._classes[name]

    def find(self, simple_name, user):
        """The class that another one means by a short name, or None if it is not Kestra's."""
        imported = re.findall(rf"^import ([\w.]+\.{simple_name});", self[user], re.MULTILINE)
        packages = [user.rpartition(".")[0], *re.findall(r"^import ([\w.]+)\.\*;", self[user], re.MULTILINE)]
        candidates = [simple_name, *imported, *(f"{each}.{simple_name}" for each in packages)]
        return next((each for each in candidates if each in self._classes), None)

    def ancestry(self, name):
        parent = re.search(r"^\w[\w ]* class \w+(?:<.*?>)? extends ([\w.]+)", self[name], re.MULTILINE)
        found = parent and self.find(parent[1], name)
        return [name, *(self.ancestry(found) if found else ())]

    def properties(self, *names):
        """A field that Java cannot name, such as `else`, starts with `_`."""
        return sorted({field.lstrip("_") for name in names for field in _FIELD.findall(self[name])})


def entries(sources, plugins):
    for base, kind in BASES.items():
        if kind != "condition":
            yield kind, "*", *sources.properties(base)
    for name in (each for each in plugins if "$" not in each):
        *own, base = sources.ancestry(name)
        if kind := BASES.get(base):
            yield kind, name, *sources.properties(*own)
            aliases = "".join(re.findall(r'\baliases = (\{[^}]*\}|"[^"]*")', sources[name]))
            yield from ((kind, alias) for alias in re.findall(r'"([^"]+)"', aliases))
    base = "io.kestra.core.models.flows.Input"
    for simple_name, name in re.findall(r'value = (\w+)\.class, name = "(\w+)"', sources[base]):
        yield "input", name, *sources.properties(*sources.ancestry(sources.find(simple_name, base))[:-1])
    yield from template_entries(sources, "io.kestra.core.runners.pebble.Extension")


def template_entries(sources, extension):
    for kind, key in re.findall(r"(filter|function|test)s\.put\(([^,]+),", sources[extension]):
        owner, _, constant = key.partition(".")
        if key in _NAMED_ELSEWHERE:
            name = _NAMED_ELSEWHERE[key]
        elif constant:
            name = re.search(rf'{constant} = "(\w+)"', sources[sources.find(owner, extension)])[1]
        else:
            name = key.strip('"')
        yield kind, name


def fetch(artifact, folder):
    options = [f"-Dartifact=io.kestra:core:{artifact}", f"-DoutputDirectory={folder}", "-Dmdep.stripVersion"]
    subprocess.run(["mvn", "-B", "-q", "dependency:copy", *options], cwd=folder, check=True)


def main(version):
    with TemporaryDirectory() as folder:
        fetch(version, folder)
        fetch(f"{version}:jar:sources", folder)
        with ZipFile(f"{folder}/core.jar") as classes, ZipFile(f"{folder}/core-sources.jar") as sources:
            plugins = classes.read("META-INF/services/io.kestra.core.models.Plugin").decode().split()
            lines = sorted({" ".join(each) for each in entries(Sources(sources), plugins)})
    Path(__file__).with_name(f"{version}.txt").write_text("".join(f"{line}\n" for line in lines))


if __name__ == "__main__":
    main(sys.argv[1])
