"""Cut and corrupted files give a right result or a clear error. Interruptions lose nothing."""

import contextlib
import copy
import errno
import os
import subprocess
import sys

import msgspec
import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import numpy_helper

import exporter
import simulator
from simulator import Graph, InputError
from simulator.files import atomic_write
from simulator.hosts.trainer import Trainer
from tests.support import ROOT, VECTOR, graph, recording, refusal, run, run_json, verified


def tiny(algo="dqn"):
    return graph(hidden=(3,), algo=algo, **({"buffer_size": 8, "batch_size": 4, "epochs": 1} if algo == "ppo" else {}))


@st.composite
def damage(draw):
    """A function that cuts bytes, or overwrites a few of them."""
    place, junk, cuts = (
        draw(st.floats(0, 1, exclude_max=True)),
        draw(st.binary(min_size=1, max_size=4)),
        draw(st.booleans()),
    )

    def apply(data):
        at = int(place * len(data))
        return data[:at] if cuts and len(junk) > 2 else data[:at] + junk + data[at + len(junk) :]

    return apply


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    simulator.simulate(recording(VECTOR), tiny(), updates=4, save_state=folder / "state", save_trace=folder / "trace")
    return folder


@settings(max_examples=150)
@given(damage())
def test_a_damaged_trace_yields_only_its_whole_records(clean, harm):
    data = (clean / "trace").read_bytes()
    (clean / "damaged.trace").write_bytes(damaged := harm(data))
    with contextlib.suppress(InputError):
        assert simulator.inspect(clean / "damaged.trace")["kind"] == "trace"
        outcome = simulator.verify(clean / "damaged.trace", tiny(), reference=exporter.reference())
        assert outcome.verdict == "match"
        # Only the platform's name and the end mark can be harmed without losing an update.
        start = data.index(b"}")
        assert outcome.verified_updates < 4 or damaged[start : len(data) - 28] == data[start:-28]


@given(damage())
def test_a_damaged_state_is_refused_or_trained_rightly(clean, harm):
    (clean / "damaged.state").write_bytes(harm((clean / "state").read_bytes()))
    with contextlib.suppress(InputError):
        outcome = simulator.simulate(recording(VECTOR), tiny(), updates=2, state=clean / "damaged.state")
        assert outcome.verdict in ("unverified", "diverged")


@settings(max_examples=200)
@given(damage())
def test_a_damaged_graph_never_matches_unless_it_computes_the_same(clean, harm):
    model = copy.deepcopy(tiny().model)
    constants = [tensor for tensor in model.graph.initializer if tensor.name in ("manifest", "initial_training_state")]
    kept = onnx.ModelProto(graph=onnx.GraphProto(initializer=constants)).SerializeToString()
    for tensor in constants:
        model.graph.initializer.remove(tensor)
    # Protobuf merges messages that follow each other, so the damage falls on the nodes.
    (clean / "damaged.onnx").write_bytes(harm(model.SerializeToString()) + kept)
    with contextlib.suppress(InputError):
        simulator.inspect(clean / "damaged.onnx")
        outcome = verified(clean / "damaged.onnx", recording(VECTOR), updates=4, save_state=clean / "after")
        if outcome.verdict == "match":
            assert np.fromfile(clean / "after", "<f4") == pytest.approx(np.fromfile(clean / "state", "<f4"), abs=1e-6)


def leaves(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from leaves(value[key])


@settings(max_examples=200)
@given(
    st.sampled_from(["dqn", "ppo"]),
    st.randoms(),
    st.sampled_from([None, 0, -1, 2, 1e300, 10**30, "", "obs_0", "rows", [], {}, True, ...]),
)
def test_a_changed_manifest_gives_a_verdict_or_a_clear_error(algo, random, value):
    manifest = msgspec.json.decode(msgspec.json.encode(tiny(algo).manifest))
    part = random.choice(list(manifest))
    parent, key = random.choice(
        [(manifest, part), *(leaves(manifest[part]) if isinstance(manifest[part], dict) else ())]
    )
    parent.pop(key) if value is ... else parent.__setitem__(key, value)
    model = copy.deepcopy(tiny(algo).model)
    text = np.frombuffer(msgspec.json.encode(manifest), np.uint8).astype(np.float32)[None]
    model.graph.initializer[-1].CopyFrom(numpy_helper.from_array(text, "manifest"))
    for reference in (None, exporter.reference()):
        with contextlib.suppress(InputError):
            outcome = simulator.simulate(recording(VECTOR), Graph.from_model(model), updates=2, reference=reference)
            assert outcome.verdict != "match" or outcome.verified_updates == 2


def test_a_graph_cannot_name_another_file(exported):
    model = onnx.load("model.onnx")
    onnx.save(model, "model.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)
    assert "another file" in refusal("simulate", "--example")


def test_a_graph_that_claims_a_huge_state_is_refused(exported):
    model = onnx.load("model.onnx")
    model.graph.initializer[-2].dims[1] = 2**40
    onnx.save(model, "model.onnx")
    assert "wrong length" in refusal("inspect", "model.onnx")


def test_a_trace_of_another_graph_or_with_no_update_is_never_a_match(exported, caplog):
    run("simulate", "--example", "--updates", 3, "--no-verify", "--save-trace", "run.trace")
    data = (exported / "run.trace").read_bytes()
    (exported / "other.onnx").write_bytes(graph(seed=1).model.SerializeToString())
    assert "another graph" in refusal("verify", "run.trace", "--graph", "other.onnx")
    (exported / "run.trace").write_bytes(data[:1000])
    assert "no whole update" in refusal("verify", "run.trace")
    (exported / "run.trace").write_bytes(data[:-1000])
    assert run_json("verify", "run.trace")[1]["verified_updates"] == 2
    assert "cut" in caplog.text


@pytest.mark.parametrize(
    "arguments",
    ["simulate --example", "simulate --example --no-verify", "train --env CartPole-v1"],
)
def test_ctrl_c_saves_the_last_good_state(exported, monkeypatch, arguments):
    original = Trainer.run

    def interrupted(self, use, feeds):
        if self.updates == 700:
            raise KeyboardInterrupt
        return original(self, use, feeds)

    monkeypatch.setattr(Trainer, "run", interrupted)
    assert run(*arguments.split(), "--save-state", "state").exit_code == 130
    assert run_json("inspect", "state")[1]["counters"] == {"update.step": 700}


@pytest.mark.parametrize(
    "arguments", ["export --out kept", "simulate --example --no-verify --updates 1 --save-state kept"]
)
def test_a_full_disk_leaves_the_earlier_file_whole(exported, monkeypatch, arguments):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    (exported / "kept").write_text("earlier")
    monkeypatch.setattr(os, "fsync", full)
    assert "No space left" in refusal(*arguments.split())
    assert (exported / "kept").read_text() == "earlier"
    assert {path.name for path in exported.iterdir()} == {"kept", "model.onnx"}


def test_a_kill_during_a_write_leaves_the_earlier_file_whole(folder):
    (folder / "kept").write_text("earlier")
    code = "import os, sys; from simulator.files import atomic_write\n"
    code += "with atomic_write(sys.argv[1]) as f: f.write(b'x'); f.flush(); os._exit(9)"
    assert subprocess.run([sys.executable, "-c", code, folder / "kept"], cwd=ROOT, check=False).returncode == 9
    assert (folder / "kept").read_text() == "earlier"
    with atomic_write("kept") as file:
        file.write(b"later")
    assert (folder / "kept").read_text() == "later"
