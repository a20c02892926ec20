"""Each of Unity's loader rules, broken alone in a file that passes them all."""

import copy

import numpy as np
import onnx
import pytest
from msgspec.structs import replace
from onnx import TensorProto, helper, numpy_helper

from exporter.mlagents.loader import check_loader
from simulator.contract.spaces import Spaces
from tests.mlagents.upstream import Run, write_inference_file

AGENT = Spaces(((3,), (2,)), 2, (3, 2))


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    actor = Run(AGENT.sensors, AGENT.continuous, AGENT.branches, memory=4).actor
    return onnx.load(write_inference_file(actor, tmp_path_factory.mktemp("good") / "policy.onnx"))


def drop(*names):
    def change(graph):
        for values in (graph.input, graph.output):
            for value in [value for value in values if value.name in names]:
                values.remove(value)

    return change


def constant(name, values, dtype=np.float32):
    def change(graph):
        drop(name)(graph)
        for node in [node for node in graph.node if name in node.output]:
            graph.node.remove(node)
        graph.initializer.append(numpy_helper.from_array(np.array(values, dtype), name))
        graph.output.append(helper.make_tensor_value_info(name, graph.initializer[-1].data_type, None))

    return change


def add_input(graph):
    graph.input.append(helper.make_tensor_value_info("training_state.1", TensorProto.FLOAT, [1, 1]))


def float_choices(graph):
    next(v for v in graph.output if v.name == "discrete_actions").type.tensor_type.elem_type = TensorProto.FLOAT


def test_a_good_file_breaks_no_rule(good):
    assert check_loader(good, AGENT) == []


@pytest.mark.parametrize(
    ("change", "rule"),
    [
        (constant("version_number", [4]), "version 2 or 3"),
        (drop("version_number"), "version 2 or 3"),
        (drop("memory_size"), "a memory size"),
        (drop("continuous_actions", "discrete_actions"), "an action output with its shape"),
        (drop("deterministic_discrete_actions"), "deterministic outputs"),
        (drop("deterministic_continuous_actions"), "deterministic outputs"),
        (drop("obs_1"), "an input per sensor, of its shape"),
        (drop("action_masks"), "masks for discrete actions"),
        (drop("recurrent_in"), "the recurrent pair"),
        (drop("recurrent_out"), "the recurrent pair"),
        (constant("continuous_action_output_shape", [3]), "the agent's action sizes"),
        (constant("discrete_action_output_shape", [[2, 3]]), "the agent's action sizes"),
        (add_input, "no other input"),
        (constant("memory_size", [4], np.int64), "float constants"),
        (float_choices, "integer discrete actions"),
    ],
)
def test_each_rule_can_fail(good, change, rule):
    model = copy.deepcopy(good)
    change(model.graph)
    assert check_loader(model, AGENT) == [rule]


def test_rules_that_depend_on_the_version_or_the_agent(good):
    assert check_loader(good, replace(AGENT, sensors=((2,), (3,)))) == ["an input per sensor, of its shape"]
    model = copy.deepcopy(good)
    drop("deterministic_discrete_actions")(model.graph)
    assert check_loader(model, AGENT, deterministic=False) == []
    drop("discrete_action_output_shape")(model.graph)
    assert "an action output with its shape" in check_loader(model, AGENT)
    constant("version_number", [2])(model.graph)
    assert "no memory in version 2" in check_loader(model, AGENT)
