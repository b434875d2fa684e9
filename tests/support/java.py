"""A plugin folder with Kestra's core, and the small plugin in `tests/tasks/java/acme`."""

import subprocess
import zipfile
from contextlib import closing, contextmanager

import pytest

from streams.cli.java_plugins import MAVEN_CENTRAL
from streams.tasks.java.folder import PluginFolder, class_path, plugin_folder, use_plugin_folder
from streams.tasks.java.installing import install
from streams.tasks.java.jvm import stop_jvms
from streams.tasks.java.maven import Repository
from tests.support.programs import CACHE, program
from tests.support.shared import CHECKOUT

SOURCES = sorted((CHECKOUT / "tests/tasks/java/acme").glob("*.java"))
SERVICES = "META-INF/services/io.kestra.core.models.Plugin"


def new_plugin_folder(path):
    """Kestra's core is fetched, and the bridge compiled, once for each version of them."""
    cached = PluginFolder(CACHE / "java-plugins")
    with closing(Repository(MAVEN_CENTRAL)) as central:
        install(cached, [], central, lambda *_: None)
    path.mkdir()
    (folder := PluginFolder(path)).runtime.symlink_to(cached.runtime)
    return folder


def build_jar(folder, jar):
    classes = jar.with_suffix("")
    options = ["-J-XX:TieredStopAtLevel=1", "-proc:none", "-cp", class_path(folder.runtime), "-d", classes]
    subprocess.run([program("javac"), *options, *SOURCES], check=True)
    with zipfile.ZipFile(jar, "w") as archive:
        archive.writestr(SERVICES, "".join(f"com.acme.{source.stem}\n" for source in SOURCES))
        for file in classes.rglob("*.class"):
            archive.write(file, file.relative_to(classes))
    return jar


@contextmanager
def with_java():
    """Sets JAVA_HOME, and afterwards leaves this process with no JVM and its earlier plugin folder."""
    earlier = plugin_folder().path
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAVA_HOME", str(program("javac").resolve().parents[1]))
        try:
            yield
        finally:
            stop_jvms()
            use_plugin_folder(earlier)
