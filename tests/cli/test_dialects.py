from dataclasses import replace

from tests.support.api import MemoryServer
from tests.support.command import called, save

DOUBTFUL = "tasks: [{id: say, type: Log, message: \"{{ 'a' ?? 'b' | upper }}\"}]"


def test_the_option_and_the_configuration_choose(folder):
    save(folder / "flow.yaml", DOUBTFUL)
    (folder / "config.yaml").write_bytes(b"\xef\xbb\xbfdialects:\r\n  test: 2.0\r\n")
    assert "it is read as 1.3" in called("validate", "flow.yaml").out
    assert "it is read as 2.0" in called("validate", "flow.yaml", "--dialect", "2.0").out
    assert "0 warnings" in called("validate", "flow.yaml", "--config", "config.yaml").out
    options = [], ["--dialect", "2.0"], ["--config", "config.yaml", "--namespace", "test.below"]
    assert [called("eval", "{{ 7 ?? 2 * 3 }}", *each).out for each in options] == ["21", "7", "7"]
    (folder / "config.yaml").write_text("dialects: {test: 2}")
    assert "a dialect is 1.3 or 2.0" in called("validate", "flow.yaml", "--config", "config.yaml").refusal()


def test_deploying_the_same_text_takes_up_a_new_default(folder):
    save(folder / "flow.yaml", DOUBTFUL)
    with MemoryServer(folder) as server:
        deploy, installation = ("flow", "deploy", "flow.yaml", "--server", server.url), server.installation
        assert [called(*deploy).out.split()[0] for _ in range(2)] == ["create", "unchanged"]
        installation.catalog.configure(0, replace(installation.settings, dialects={"": "2.0"}))
        assert "of the dialect 2.0" in called(*deploy, "--dry-run").out
        assert [called(*deploy).out.split()[0] for _ in range(2)] == ["update", "unchanged"]
