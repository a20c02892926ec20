"""`verify` on the traces that a game's trainer writes."""

import subprocess

import pytest

import exporter
import simulator
from simulator.contract.state import write_state
from simulator.contract.trace import TraceReader
from simulator.errors import InputError
from tests.csharp.learners import graph, graph_file, play_command


@pytest.fixture
def record(tmp_path):
    def record(name="dqn", then=(), **options):
        command = play_command(graph_file(name, tmp_path), **{"frames": 30} | options)
        path = tmp_path / "device.trace"
        path.write_bytes(subprocess.run([*command, *then], capture_output=True, check=True).stdout)
        return path

    return record


def verify(path, name="dqn"):
    outcome = simulator.verify(path, graph(name), reference=exporter.reference())
    return outcome.verdict, outcome.updates, outcome.verified_updates


@pytest.mark.parametrize("host", ["dotnet", "mono"])
@pytest.mark.parametrize(("every", "recorded"), [(1, 30), (7, 5)])
def test_it_reports_the_updates_made_and_those_checked(record, host, every, recorded, caplog):
    assert verify(record(every=every, host=host)) == ("match", 30, recorded)
    assert "cut" not in caplog.text


@pytest.mark.parametrize("every", [1, 3])
def test_rollouts_that_are_spread_over_frames_match(record, every):
    path = record("ppo_recurrent", agents=3, frames=60, max_calls=2, every=every)
    verdict, updates, checked = verify(path, "ppo_recurrent")
    assert (verdict, checked) == ("match", -(-updates // every))
    assert updates >= 8


def test_loading_a_state_is_not_taken_for_a_stale_one(record, tmp_path):
    write_state(saved := tmp_path / "initial.state", graph("dqn").initial_state)
    path = record(then=("10", saved))
    assert verify(path) == ("match", 30, 30)
    with path.open("rb") as file:
        calls = [call for call in TraceReader(file, path).calls(graph("dqn").manifest) if call.use == "update"]
    assert [call.revision for call in calls[7:11]] == [7, 8, 10, 11]
    assert calls[9].feeds["training_state.1"].tobytes() == saved.read_bytes()


def test_a_capped_trace_stays_under_its_cap_and_ends_properly(record, caplog):
    cap = record().stat().st_size // 3
    path = record(cap=cap)
    verdict, updates, checked = verify(path)
    assert 0.8 * cap < path.stat().st_size <= cap
    assert (verdict, updates) == ("match", 30)
    assert 5 < checked < 11
    assert "cut" not in caplog.text


def test_a_cut_trace_yields_its_whole_records(record, caplog):
    path = record()
    path.write_bytes(path.read_bytes()[:-100])
    assert verify(path) == ("match", 29, 29)
    assert "cut" in caplog.text


def test_a_changed_byte_is_damage(record):
    data = bytearray((path := record()).read_bytes())
    data[-100] ^= 1
    path.write_bytes(data)
    with pytest.raises(InputError, match="damaged at byte"):
        verify(path)


def test_a_trace_of_another_graph_is_refused(record):
    with pytest.raises(InputError, match="another graph"):
        verify(record(), "bc")


@pytest.mark.parametrize("options", [{"frames": 0}, {"max_calls": 0}, {"cap": 1024}])
def test_a_trace_with_no_update_is_never_a_match(record, options):
    with pytest.raises(InputError, match="no whole update"):
        verify(record(**options))
