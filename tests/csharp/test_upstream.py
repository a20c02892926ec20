"""ML-Agents' own training generator, compiled unmodified, feeds a graph as ours does."""

import shutil
import subprocess
from pathlib import Path
from xml.sax.saxutils import escape

import pytest

from simulator.contract import names
from simulator.contract.spaces import Spaces
from simulator.runtimes.dotnet import SOURCES, tool_command
from tests import support


@pytest.fixture(scope="module")
def comparison(samples, tmp_path_factory):
    project = shutil.copytree(Path(__file__).parent / "upstream", tmp_path_factory.mktemp("upstream") / "project")
    shutil.copy(samples / "upstream" / "TrainingTensorGenerator.cs", project)
    (project / "Directory.Build.props").write_text(
        f"<Project><PropertyGroup><Package>{escape(str(SOURCES))}</Package></PropertyGroup>"
        '<Import Project="$(Package)/Directory.Build.props" /></Project>',
        encoding="utf-8",
    )
    return tool_command(project=project / "Gradpack.Checks.csproj")


@pytest.mark.parametrize("sensor", [(4,), (3, 8, 10)])
def test_both_generators_give_the_same_feeds_and_update(comparison, sensor, tmp_path):
    # Their transitions span one step, and a squared error lets every row's `done` show in the update.
    graph = support.graph(Spaces((sensor,), branches=(3,)), hidden=(8,), batch_size=32, td_loss="mse", lookahead=1)
    (path := tmp_path / "model.onnx").write_bytes(graph.model.SerializeToString())
    printed = subprocess.run([*comparison, path], capture_output=True, text=True, check=True).stdout
    assert dict(line.split(": ") for line in printed.splitlines()) == {
        "equal feeds": " ".join(sorted(names.GENERATOR_INPUTS)),
        "state rows": "32 against 1",
        "same update": "True",
        "same update with a flipped done": "False",
        "they leave": "batch_size obs_0",
        "we leave": "batch_size obs_0",
        "they name an unknown input": "True",
        "we name an unknown input": "True",
    }
