"""The peers that also train through ONNX: onnxruntime-training, and onnxsim's training step."""

import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType

import numpy as np

from benchmarks.speed.contestants import Contestant
from benchmarks.speed.workloads import GAMMA, LR, TARGET_UPDATE, Workload, load_batches


def training_api(workload: Workload, folder: Path) -> Contestant:
    """On the artefacts of `export --ort-artifacts`, with denormals flushed, and without its import of PyTorch."""
    packages = (folder / "ort_packages").read_text()
    sys.path.insert(0, packages)
    sys.modules["torch"] = None
    training = sys.modules["onnxruntime.training"] = ModuleType("onnxruntime.training")
    training.__path__ = [str(Path(packages, "onnxruntime", "training"))]
    api, options = import_module("onnxruntime.training.api"), import_module("onnxruntime").SessionOptions()
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    state = api.CheckpointState.load_checkpoint(folder / "ort" / "checkpoint")
    module = api.Module(folder / "ort" / "training_model.onnx", state, None, "cpu", options)
    optimizer = api.Optimizer(folder / "ort" / "optimizer_model.onnx", module)
    optimizer.set_learning_rate(LR)
    batches = [[batch[name] for name in module.input_names()] for batch in load_batches(folder)]
    trained = (folder / "trained").read_text().split()

    def update(number: int) -> None:
        module(*batches[number % len(batches)])
        optimizer.step()
        module.lazy_reset_grad()
        if (number + 1) % TARGET_UPDATE == 0:
            for name in trained:
                state.parameters[name.replace("model", "target", 1)] = state.parameters[name].data

    return Contestant(update, lambda: np.concatenate([state.parameters[name].data.ravel() for name in trained]))


def training_loop(workload: Workload, folder: Path) -> Contestant:
    """It cannot differentiate a maximum or hold a target network, so the host runs that network and makes the TD
    target.
    """
    import onnxruntime
    import onnxsim
    import torch
    from onnxsim import torch_training

    from benchmarks.speed.models import q_network

    class Loss(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = q_network(workload, folder)
            # It has no gradient rule for the nodes that Python numbers and `clamp` become.
            self.register_buffer("one", torch.ones(1, 1))
            self.register_buffer("half_", torch.full((1, 1), 0.5))

        def forward(self, seen: torch.Tensor, chosen: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
            error = (self.model(seen) * chosen).sum(dim=1, keepdim=True) - target
            slope = error - (error - self.one).relu() + (-error - self.one).relu()
            return (slope * (error - self.half_ * slope)).mean()

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    loss, batches = Loss(), load_batches(folder)
    for batch in batches:
        batch["chosen"] = np.eye(workload.actions, dtype=np.float32)[batch["action"][:, 0].astype(int)]
    example = tuple(torch.from_numpy(batches[0][name]) for name in ("obs_0", "chosen", "reward"))
    path = folder / "onnxsim_target.onnx"
    torch.onnx.export(loss.model, example[:1], path, input_names=["seen"], export_params=False, dynamo=False)
    target_network = onnxruntime.InferenceSession(path, options)
    target = {name: values.detach().numpy().copy() for name, values in loss.model.named_parameters()}
    # It makes its own session, with no way to pass options.
    onnxruntime.SessionOptions = lambda: options
    # Simplifying turns Constant nodes, for which it has no gradient rule, into initializers.
    forward = onnxsim.simplify(torch_training.export_torch_module_to_onnx(loss, example))[0]
    loop = onnxsim.compile_training_loop(forward, "loss", [f"model.{name}" for name in target])

    def weights() -> dict[str, np.ndarray]:
        trained = loop.parameters()
        return {name: trained[f"model.{name}"] for name in target}

    def update(number: int) -> None:
        batch = batches[number % len(batches)]
        (next_q,) = target_network.run(None, {"seen": batch["next_obs_0"], **target})
        wanted = batch["reward"] + GAMMA * (1 - batch["done"]) * next_q.max(axis=1, keepdims=True)
        loop({"seen": batch["obs_0"], "chosen": batch["chosen"], "target": wanted}, LR)
        if (number + 1) % TARGET_UPDATE == 0:
            target.update(weights())

    return Contestant(update, lambda: np.concatenate([values.ravel() for values in weights().values()]))
