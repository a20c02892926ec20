import pytest

import exporter
from simulator import Graph
from tests.fleet.devices import FAST_LEARNER, OVERFLOW, record


@pytest.fixture(scope="session")
def graph_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("graph") / "model.onnx"
    exporter.export(path, hidden=(8,))
    return path


@pytest.fixture(scope="session")
def graph(graph_file):
    return Graph.read(graph_file)


@pytest.fixture(scope="session")
def mixed(tmp_path_factory, graph):
    """A folder with every kind of trace, and the verdict of each."""
    folder = tmp_path_factory.mktemp("mixed")
    whole = record(folder / "desk" / "0.trace", graph).read_bytes()
    record(folder / "desk" / "1.TRACE", graph, seed=1)
    record(folder / "phone" / "0.trace", graph, "Phone", FAST_LEARNER, start=3)
    record(folder / "phone" / "1.trace", graph, "Phone", OVERFLOW, start=2)
    (folder / "cut.trace").write_bytes(whole[:-100])
    (folder / "damaged.trace").write_bytes(whole[:-100] + bytes([whole[-100] ^ 1]) + whole[-99:])
    (folder / "empty.trace").touch()
    (folder / "notes.txt").write_text("not a trace")
    verdicts = {"cut.trace": "match", "damaged.trace": "unreadable", "desk/0.trace": "match", "desk/1.TRACE": "match"}
    verdicts |= {"empty.trace": "unreadable", "phone/0.trace": "mismatch", "phone/1.trace": "diverged"}
    return folder, {str(folder / name): verdict for name, verdict in verdicts.items()}
