"""Multiplications by 1 that keep Unity's importers from merging and fusing nodes wrongly. Other runtimes drop them."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from simulator.contract.portable import RELABELLING, Wiring

_ONE = "one"


def isolate(graph: onnx.GraphProto) -> None:
    graph.initializer.append(numpy_helper.from_array(np.ones((1, 1), np.float32), _ONE))
    for insert in (_after, _before):
        wiring = Wiring(graph)
        nodes = [new for old in graph.node for new in insert(old, wiring)]
        del graph.node[:]
        graph.node.extend(nodes)


def _times_one(source: str, result: str) -> onnx.NodeProto:
    return helper.make_node("Mul", [source, _ONE], [result])


def _after(node: onnx.NodeProto, wiring: Wiring) -> list[onnx.NodeProto]:
    result = node.output[0]
    if node.op_type == "Identity":
        return [_times_one(node.input[0], result)]
    if wiring.invites_fusion(node) or (node.op_type in RELABELLING and result in wiring.outputs):
        changed = onnx.NodeProto()
        changed.CopyFrom(node)
        changed.output[0] = f"raw_{result}"
        return [changed, _times_one(changed.output[0], result)]
    return [node]


def _before(node: onnx.NodeProto, wiring: Wiring) -> list[onnx.NodeProto]:
    if not wiring.shares_input(node):
        return [node]
    changed = onnx.NodeProto()
    changed.CopyFrom(node)
    changed.input[0] = f"own_{node.output[0]}"
    return [_times_one(node.input[0], changed.input[0]), changed]
