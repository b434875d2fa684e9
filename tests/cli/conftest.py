import pytest


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Commands run here, so that what they leave in `.headrace` is the test's own."""
    monkeypatch.chdir(tmp_path)
    return tmp_path
