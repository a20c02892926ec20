import os
import subprocess
import sys

import numpy as np
import pytest
from torch import nn

import exporter
from exporter.ort_training import artifacts
from simulator.contract import names
from simulator.errors import InputError
from simulator.runtimes.ort import OnnxRuntime
from tests.ort_training.programs import program_for

pytestmark = pytest.mark.usefixtures("installed")

APP = """
import sys, types
import numpy as np
import onnxruntime

# Skips the package's slow import of PyTorch.
sys.modules["onnxruntime.training"] = types.ModuleType("training")
sys.modules["onnxruntime.training"].__path__ = [onnxruntime.__path__[0] + "/training"]
from onnxruntime.training.api import CheckpointState, Module, Optimizer

state = CheckpointState.load_checkpoint("checkpoint")
module = Module("training_model.onnx", state, "eval_model.onnx")
optimizer = Optimizer("optimizer_model.onnx", module)
optimizer.set_learning_rate(0.01)
feeds, losses = np.load("feeds.npz"), []
for _ in range(5):
    module.lazy_reset_grad()
    loss, scores = module(*(feeds[name] for name in module.input_names()))
    optimizer.step()
    losses.append(loss)
np.savez("results.npz", losses=losses, scores=scores, head=state.parameters["model.head.weight"].data)
"""


def test_an_app_on_its_own_api_trains_as_the_graph_does(tmp_path, installed, caplog):
    graph = exporter.export(None, hidden=(8,), ort_artifacts=tmp_path / "ort")
    assert sorted(path.name for path in (tmp_path / "ort").iterdir()) == sorted(artifacts.FILES)
    assert "must update any target network" in caplog.text
    random = np.random.default_rng(0)
    feeds = {name: random.normal(size=(6, 4)) for name in ("obs_0", "next_obs_0")}
    feeds |= {name: random.integers(0, 2, (6, 1)) for name in ("action", "reward", "done")}
    feeds |= {"lr": [[0.01]], "gamma": [[0.9]], "batch_size": [[6]]}
    feeds = {name: np.array(values, np.float32) for name, values in feeds.items()}
    np.savez(tmp_path / "ort" / "feeds.npz", **feeds)
    environment = os.environ | {"PYTHONPATH": str(installed)}
    subprocess.run([sys.executable, "-c", APP], cwd=tmp_path / "ort", env=environment, check=True)

    runtime, state, losses = OnnxRuntime(graph), graph.initial_state, []
    for _ in range(5):
        results = runtime.run(names.UPDATE, feeds | {names.STATE_IN: state})
        state = results[names.STATE]
        losses.append(results["loss"].item())
    theirs = np.load(tmp_path / "ort" / "results.npz")
    assert losses[-1] < losses[0]
    np.testing.assert_allclose(theirs["losses"], losses, rtol=1e-4)
    np.testing.assert_allclose(theirs["scores"], results["scores"], atol=1e-5)
    head = state[0, graph.manifest.state["model.head.weight"].span]
    np.testing.assert_allclose(theirs["head"].ravel(), head, atol=1e-5)


def with_norms():
    return nn.Sequential(nn.Linear(4, 8), nn.LayerNorm(8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 2))


@pytest.mark.parametrize(
    "settings",
    [
        {"algo": "bc", "continuous": 1, "branches": (2, 3), "optimizer": "adamw", "weight_decay": 0.1},
        {"optimizer": "sgd", "max_grad_norm": 0.1, "model": with_norms},
    ],
    ids=["cloning with adamw", "clipped sgd with norms"],
)
def test_other_learners_and_optimisers_pass_the_check(tmp_path, settings):
    (tmp_path / "checkpoint").write_text("earlier")
    artifacts.write_artifacts(program_for(**settings), tmp_path)
    assert all((tmp_path / name).stat().st_size > 100 for name in artifacts.FILES)


def test_a_wrong_optimiser_is_refused_and_replaces_nothing(tmp_path, monkeypatch):
    right = artifacts._optimizer
    monkeypatch.setattr(artifacts, "_optimizer", lambda program: right(program) | {"betas": (0.8, 0.999)})
    (tmp_path / "checkpoint").write_text("earlier")
    with pytest.raises(InputError, match="optimiser model differs from PyTorch"):
        exporter.export(tmp_path / "model.onnx", hidden=(8,), ort_artifacts=tmp_path)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"checkpoint": "earlier"}


def test_an_optimiser_that_it_lacks_is_refused(tmp_path):
    with pytest.raises(InputError, match="cannot express these settings of rmsprop"):
        artifacts.write_artifacts(program_for(optimizer="rmsprop"), tmp_path / "ort")
    assert not list(tmp_path.iterdir())


def test_what_it_cannot_differentiate_is_refused_by_name(tmp_path):
    least = program_for(loss=lambda model, batch: model(batch["obs_0"]).amin(dim=1).mean())
    with pytest.raises(InputError, match=r"has no gradient for the operator ReduceMin$"):
        artifacts.write_artifacts(least, tmp_path)
    with pytest.raises(InputError, match="draws its own"):
        artifacts.write_artifacts(program_for(model=nn.Sequential(nn.Linear(4, 2), nn.Dropout())), tmp_path)


def test_bad_destinations_are_refused(tmp_path):
    (tmp_path / "checkpoint").touch()
    for message, arguments in {
        "not a folder": {"out": None, "ort_artifacts": tmp_path / "checkpoint"},
        "does not exist": {"out": None, "ort_artifacts": tmp_path / "a" / "b"},
        "two outputs": {"out": tmp_path / "eval_model.onnx", "ort_artifacts": tmp_path},
        "also an input": {"out": None, "weights": tmp_path / "checkpoint", "ort_artifacts": tmp_path},
    }.items():
        with pytest.raises(InputError, match=message):
            exporter.export(**arguments)
