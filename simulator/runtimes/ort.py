"""Running a graph on onnxruntime."""

import platform

import onnx
import onnxruntime

from simulator.contract.call import Tensors
from simulator.contract.graph import Graph
from simulator.errors import InputError, first_line


def open_session(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    """A session on one thread: training graphs are many small nodes, and results then repeat exactly."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"], enable_fallback=False
    )


class OnnxRuntime:
    platform = f"onnxruntime {onnxruntime.__version__}, {platform.system()} {platform.machine()}"

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._sessions: dict[str, onnxruntime.InferenceSession] = {}

    def run(self, use: str, feeds: Tensors) -> Tensors:
        outputs = self._graph.manifest.uses[use].outputs
        try:
            if use not in self._sessions:
                self._sessions[use] = open_session(self._graph.cut(use))
            return dict(zip(outputs, self._sessions[use].run(list(outputs.values()), feeds), strict=True))
        except InputError:
            raise
        except Exception as error:  # onnxruntime's errors share no base class.
            raise InputError(f"onnxruntime cannot run {self._graph.name}: {first_line(error)}") from error
