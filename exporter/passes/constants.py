"""Folding subgraphs of constants, which Barracuda would turn into null."""

from collections.abc import Mapping

from exporter.lowering.nodes import Node, constant, in_order, node, rewrite
from exporter.passes.serialization import serialize
from simulator.contract.portable import COMPARISONS
from simulator.runtimes.ort import open_session


def fold_constants(outputs: Mapping[str, Node]) -> dict[str, Node]:
    ordered = in_order(outputs.values())
    known: set[Node] = set()
    for current in ordered:
        if current.value is not None or (current.inputs and known.issuperset(current.inputs)):
            known.add(current)
    read = (source for current in ordered if current not in known for source in current.inputs)
    edge = list(dict.fromkeys(n for n in (*read, *outputs.values()) if n in known and n.value is None))
    if not edge:
        return dict(outputs)
    floats = {f"value{i}": node("Cast", n, to=1) if n.op in COMPARISONS else n for i, n in enumerate(edge)}
    values = open_session(serialize([], floats, {}, "standard")).run(None, {})
    folded = {
        n: node("constant", shape=n.shape, value=value.astype(bool)) if n.op in COMPARISONS else constant(value)
        for n, value in zip(edge, values, strict=True)
    }
    return rewrite(outputs, lambda old, _: folded.get(old))
