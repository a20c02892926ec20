"""Writing nodes as an ONNX model."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from exporter.lowering.nodes import Node, in_order, is_dynamic
from simulator.contract.manifest import Target
from simulator.contract.portable import OPSET

_VERSIONS = {"portable": (OPSET, 6), "standard": (15, 8)}
"""Opset and IR version."""
_INPUT_SINCE_13 = {"Split": "split", "ReduceSum": "axes", "Squeeze": "axes", "Unsqueeze": "axes"}


def serialize(
    inputs: Sequence[onnx.ValueInfoProto], outputs: Mapping[str, Node], rows: Mapping[str, int | str], target: Target
) -> onnx.ModelProto:
    opset, ir_version = _VERSIONS[target]
    graph = onnx.GraphProto(name="gradpack", input=inputs)
    wanted = defaultdict(list)
    for name, output in outputs.items():
        wanted[output].append(name)
        graph.output.append(
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [rows.get(name), output.shape[1]])
        )

    names: dict[Node, str] = {}
    for number, node in enumerate(in_order(outputs.values())):
        aliases = wanted.get(node, [])
        if node.op == "input":
            names[node] = node.attributes["name"]
        elif node.op == "part":
            names[node] = f"{names[node.inputs[0]]}_{node.attributes['place']}"
        elif node.value is not None:
            names[node] = f"k{number}"
            # Barracuda reads a constant output only if it is an initializer itself.
            graph.initializer.extend(numpy_helper.from_array(node.value, name) for name in (names[node], *aliases))
            continue
        else:
            names[node] = aliases.pop(0) if aliases else f"t{number}"
            operands, attributes = [names[source] for source in node.inputs], dict(node.attributes)
            results = (
                [f"{names[node]}_{i}" for i in range(len(attributes["split"]))] if node.op == "Split" else [names[node]]
            )
            if opset >= 13 and node.op in _INPUT_SINCE_13:
                operands.append(f"k{number}")
                graph.initializer.append(
                    numpy_helper.from_array(np.array(attributes.pop(_INPUT_SINCE_13[node.op]), np.int64), operands[-1])
                )
            graph.node.append(helper.make_node(node.op, operands, results, **attributes))
            if node.op == "Slice" and is_dynamic(node.inputs[0].shape[0]) and node.shape[0] == 1:
                # Inference cannot tell that row 0 is one row, and onnxruntime then fuses no bias into its product.
                graph.value_info.append(helper.make_tensor_value_info(names[node], onnx.TensorProto.FLOAT, node.shape))
        graph.node.extend(helper.make_node("Identity", [names[node]], [alias]) for alias in aliases)
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=ir_version, producer_name="gradpack"
    )
