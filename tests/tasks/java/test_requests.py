from contextlib import closing

from streams.tasks.files.rows import write_rows
from streams.tasks.java.requests import Requests
from streams.tasks.testing import PluginRunner


def test_a_plugin_is_handed_binary_ion_as_text(tmp_path):
    runner = PluginRunner(tmp_path)
    runner.identity = runner.identity._replace(dialect="2.0")
    with closing(runner.context()) as context:
        uri = write_rows(context, [{"a": 1}, {"a": "two\nlines"}])["uri"]
        requests = Requests(context, "acme.Task")
        text = requests.read(file := requests.open(uri), 1000)
        requests.close_file(file)
        assert text == b'{a:1}\n{a:"two\\nlines"}\n'
        assert requests.stat(uri)["size"] == len(text)
