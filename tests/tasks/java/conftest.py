import pytest

from streams.tasks.java.folder import use_plugin_folder
from tests.support.command import called
from tests.support.java import build_jar, new_plugin_folder, with_java


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """The plugin folder, and the jar that was installed in it."""
    top = tmp_path_factory.mktemp("java")
    with with_java():
        folder = new_plugin_folder(top / "plugins")
        jar = build_jar(folder, top / "plugin-acme-1.0.0.jar")
        ended = called("plugins", "install", jar, "--plugin-dir", folder.path)
    assert "Installed plugin-acme-1.0.0, with 4 types." in ended.out, ended
    return folder, jar


@pytest.fixture(scope="module")
def java(installed):
    with with_java():
        use_plugin_folder(installed[0].path)
        yield installed[0]
