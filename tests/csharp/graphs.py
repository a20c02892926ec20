"""Small ONNX graphs, and their comparison with onnxruntime."""

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper


class Graph:
    """`graph.Add(x, y)` adds a node and returns its output's name. An argument that is no name becomes a constant."""

    def __init__(self, **inputs):
        self.inputs = inputs
        self.nodes = []
        self.constants = []

    def constant(self, value, name=None):
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.constants.append(numpy_helper.from_array(array, name or f"constant_{len(self.constants)}"))
        return self.constants[-1].name

    def __getattr__(self, operator):
        def add_node(*arguments, outputs=None, **attributes):
            inputs = [value if isinstance(value, str) else self.constant(value) for value in arguments]
            names = outputs or [f"value_{len(self.nodes)}"]
            if operator == "Split" and not outputs:
                names = [f"{names[0]}_{i}" for i in range(len(attributes["split"]))]
            self.nodes.append(helper.make_node(operator, inputs, names, **attributes))
            return names if operator == "Split" else names[0]

        return add_node

    def float(self, value):
        return self.Cast(value, to=TensorProto.FLOAT)

    def model(self, *outputs, opset=11):
        inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in self.inputs.items()]
        results = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
        graph = helper.make_graph(self.nodes, "test", inputs, results, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=7)


def reference_session(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def random_feeds(model, rows, rng):
    shapes = {value.name: value.type.tensor_type.shape.dim for value in model.graph.input}
    return {
        name: rng.standard_normal([dim.dim_value or rows for dim in shape], np.float32)
        for name, shape in shapes.items()
    }


def assert_close(actual, expected, label=""):
    """Sums differ in their order, so the error is measured against the tensor's largest value as well."""
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=4e-6 * scale, err_msg=label, strict=True)


def assert_agrees(engine, model, batch_sizes=(1, 7, 64, 7), reference=None):
    """The engine gives onnxruntime's results, plan after plan, and allocates nothing."""
    rng = np.random.default_rng(0)
    session = reference_session(reference or model)
    outputs = [output.name for output in model.graph.output]
    engine.load(model)
    for rows in batch_sizes:
        feeds = random_feeds(model, rows, rng)
        for name, actual, expected in zip(outputs, engine.run(outputs, feeds), session.run(None, feeds), strict=True):
            assert_close(actual, expected, f"{name} at {rows} rows")
        assert engine.allocated == 0, f"{engine.allocated} bytes were allocated"
