import pytest

from tests.support import graph


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """An empty working folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def exported(folder):
    """The same, with a bare export in it."""
    (folder / "model.onnx").write_bytes(graph().model.SerializeToString())
    return folder
