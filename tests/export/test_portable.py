"""Each rule of the portable target, with a graph that breaks it."""

import onnx.parser
import pytest

from exporter.passes.isolation import isolate
from simulator.contract.portable import check_portable
from tests.support import HYBRID, MANY, VECTOR, graph

CONSTANTS = """
    float[1,1] unit = {1}, float[1,1] two = {2}, float[2,2] w = {1,2,3,4}, float low = {0},
    int64[2] matrix = {-1,2}, int64[3] cube = {-1,1,2}, int64[1] i0 = {0}, int64[1] i1 = {1}, int64[1] back = {-1},
    int64[1] far = {16777217}, int64[1,2] grid = {0,1}
"""


def model(body, opset=11, inputs="float[B,2] x", output="float[?,?] y"):
    header = f'<ir_version: 6, opset_import: ["": {opset}]>'
    return onnx.parser.parse_model(f"{header} g ({inputs}) => ({output}) <{CONSTANTS}> {{ {body.replace(';', ' ')} }}")


def rules(broken):
    return {violation.rule for violation in check_portable(broken)}


ISOLATION = [
    ("isolated Reshape and Transpose", "t = Transpose<perm=[1,0]>(x); y = MatMul(t, x)"),
    ("isolated Reshape and Transpose", "r = Reshape(x, matrix); t = Transpose<perm=[1,0]>(r); y = Relu(t)"),
    (
        "isolated Reshape and Transpose",
        "g = Greater(x, two); f = Cast<to=1>(g); r = Reshape(f, matrix); y = Where(g, r, x)",
    ),
    ("computed outputs", "y = Transpose<perm=[1,0]>(x)"),
    ("computed outputs", "y = Identity(x)"),
    ("computed outputs", "g = Greater(x, two); y = Cast<to=1>(g)"),
    ("isolated from fusion", "s = Sigmoid(x); y = Mul(s, two)"),
    ("isolated from fusion", "s = Add(two, x); y = Sub(two, s)"),
    ("isolated from fusion", "s = MatMul(x, w); y = Add(s, x)"),
]
OTHERS = [
    ("portable operators", "y = Gemm(x, w)"),
    ("portable operators", "s = Shape(x); y = Expand(two, s)"),
    ("rank 2 and float32", "r = Reshape(x, cube); s = Relu(r); t = Reshape(s, matrix); y = Relu(t)"),
    ("explicit axes", "y = ReduceSum(x)"),
    ("explicit axes", "y = ReduceSum<axes=[0,1]>(x)"),
    ("explicit axes", "y = ReduceMean<axes=[-1]>(x)"),
    ("explicit axes", "t = Transpose(x); y = Relu(t)"),
    ("explicit axes", "y = Softmax<axis=0>(x)"),
    ("Cast only of comparisons", "a = ArgMax<axis=1>(x); f = Cast<to=1>(a); y = Relu(f)"),
    ("full-shape Where", "m = ReduceMax<axes=[1]>(x); g = Greater(m, two); y = Where(g, x, two)"),
    ("constant bounds and indices", "y = Slice(x, i1, i1, i1)"),
    ("constant bounds and indices", "y = Slice(x, i1, i0, i1, back)"),
    ("constant bounds and indices", "y = Slice(x, i0, far, i1)"),
    ("constant bounds and indices", "y = Gather<axis=1>(x, back)"),
    ("folded constants", "four = Mul(two, two); y = Mul(x, four)"),
    ("Sum of two or more", "y = Sum(x)"),
    ("constant 1 second", "y = Mul(unit, x)"),
    ("no importer's names", "cx = Relu(x); y = Relu(cx)"),
    ("valid ONNX", "y = MatMul(x, two)"),
]


def test_a_plain_graph_breaks_nothing():
    assert check_portable(model("s = Sigmoid(x); t = Mul(s, unit); y = Mul(t, x)")) == []


@pytest.mark.parametrize(("rule", "body"), ISOLATION + OTHERS)
def test_a_broken_rule_is_reported(rule, body):
    assert rule in rules(model(body))


@pytest.mark.parametrize(("rule", "body"), ISOLATION)
def test_the_isolation_pass_mends_it(rule, body):
    mended = model(body)
    isolate(mended.graph)
    assert check_portable(mended) == []


def test_rules_about_the_model_and_its_inputs():
    assert rules(model("y = Relu(x)", opset=13)) == {"opset 9 to 12"}
    assert "constant bounds and indices" in rules(model("y = Clip(x, least)", inputs="float[B,2] x, float least"))
    assert "float32 inputs, flattened first" in rules(model("y = Relu(x)", inputs="float[B,C] x"))
    image = model("r = Relu(x); s = Reshape(r, matrix); y = Relu(s)", inputs="float[B,1,1,2] x")
    assert "float32 inputs, flattened first" in rules(image)


def test_rules_about_the_state():
    broken = model("y = Relu(x)")
    broken.graph.input[0].name = broken.graph.node[0].input[0] = "training_state.1"
    assert rules(broken) == {"row 0 of the state", "constant outputs"}


@pytest.mark.parametrize("built", [(VECTOR, "dqn"), (MANY, "dqn"), (HYBRID, "ppo")])
def test_exported_graphs_are_portable(built):
    assert check_portable(graph(built[0], algo=built[1]).model) == []
    assert check_portable(graph(MANY, target="standard").model)
