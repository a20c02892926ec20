"""The exported graph on plain `session.run`."""

from pathlib import Path

import numpy as np

from benchmarks.speed.contestants import Contestant
from benchmarks.speed.workloads import Workload, load_batches
from simulator.contract.graph import Graph
from simulator.runtimes.ort import OnnxRuntime, open_session


def plain_session(workload: Workload, folder: Path) -> Contestant:
    graph, batches = Graph.read(folder / "model.onnx"), load_batches(folder)
    name = "gail" if workload.use == "gail" else "update"
    use, state = graph.manifest.uses[name], graph.initial_state
    # A DQN file is run whole and unmodified. The others hold several uses, so one is cut out.
    session = open_session(graph.model if workload.use == "dqn" else graph.cut(name))
    outputs = [use.outputs["training_state"], use.outputs["loss"]]
    runtime, seen = OnnxRuntime(graph), {"obs_0": batches[0]["obs_0"][:1]}
    if workload.use != "dqn":
        seen["choice_noise"] = np.zeros((1, workload.actions), np.float32)

    def update(number: int) -> None:
        nonlocal state
        feeds = batches[number % len(batches)]
        feeds["training_state.1"] = state
        state, _ = session.run(outputs, feeds)
        del feeds["training_state.1"]

    def weights() -> np.ndarray:
        return np.concatenate([state[0, graph.manifest.state[slot].span] for slot in use.trains])

    return Contestant(update, weights, lambda: runtime.run("act", seen | {"training_state.1": state}))
