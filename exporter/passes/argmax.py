"""ArgMax gives integers, the rules treat it as a float, and Barracuda's Cast cannot be trusted with the difference.

A comparison with a constant becomes one of integers. Any other reader gets the position back from a one-hot.
"""

from collections.abc import Mapping

import numpy as np

from exporter.lowering import nodes
from exporter.lowering.nodes import Node


def keep_argmax_integral(outputs: Mapping[str, Node]) -> dict[str, Node]:
    integral: dict[Node, Node] = {}

    def replace(old: Node, inputs: tuple[Node, ...]) -> Node | None:
        if old.op == "ArgMax":
            axis = old.attributes["axis"]
            integral[old] = nodes.node("ArgMax", *inputs, shape=old.shape, **old.attributes)
            places = np.expand_dims(np.arange(inputs[0].shape[axis]), 1 - axis)
            one_hot = nodes.compare("Equal", integral[old], nodes.integers(places))
            return nodes.reduce("ReduceSum", nodes.arithmetic("Mul", one_hot, nodes.constant(places)), axis)
        if (
            old.op == "Equal"
            and old.inputs[0] in integral
            and (value := inputs[1].value) is not None
            and not (value % 1).any()
        ):
            return nodes.node("Equal", integral[old.inputs[0]], nodes.integers(value))
        return None

    return nodes.rewrite(outputs, replace)
