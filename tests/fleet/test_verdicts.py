import json
import os
import sys

import pytest
from click.testing import CliRunner

import cli
import exporter
import simulator
from simulator.errors import InputError
from tests.fleet.devices import FAST_LEARNER, record
from tests.support import run

FIXED_KEYS = {"verdict", "updates", "verified_updates", "first_mismatch", "final_loss", "updates_per_second"}


def command(graph_file, *arguments):
    return CliRunner().invoke(cli.main, ["verify", "--graph", str(graph_file), *map(str, arguments)])


def test_a_folder_is_judged_by_trace_and_by_platform(mixed, graph_file, caplog):
    folder, verdicts = mixed
    result = command(graph_file, folder, "--json")
    fleet = json.loads(result.stdout)
    assert fleet.keys() >= FIXED_KEYS
    assert (result.exit_code, fleet["verdict"], fleet["first_mismatch"]["update"]) == (1, "mismatch", 3)
    assert [(trace["trace"], trace["verdict"]) for trace in fleet["traces"]] == list(verdicts.items())
    assert fleet["verified_updates"] == 3 + 4 + 4 + 2 + 1
    assert fleet["platforms"] == [
        {"platform": "Phone", "traces": 2, "match": 0, "mismatch": 1, "diverged": 1, "unreadable": 0},
        {"platform": "Desk", "traces": 4, "match": 3, "mismatch": 0, "diverged": 0, "unreadable": 1},
        {"platform": "", "traces": 1, "match": 0, "mismatch": 0, "diverged": 0, "unreadable": 1},
    ]
    assert "cut.trace was cut" in caplog.text


@pytest.mark.parametrize(
    ("paths", "status", "verdict"),
    [
        (["desk"], 0, "match"),
        (["desk", "damaged.trace"], 2, "unverified"),
        (["desk", "absent.trace"], 2, "unverified"),
        (["empty.trace", "damaged.trace"], 2, "unverified"),
        (["empty.trace", "phone/1.trace"], 1, "diverged"),
        (["phone/0.trace"], 1, "mismatch"),
    ],
)
def test_the_status_follows_the_worst_trace(mixed, graph_file, paths, status, verdict):
    result = command(graph_file, *(mixed[0] / path for path in paths))
    assert (result.exit_code, result.stdout.split()[0].rstrip(":")) == (status, verdict)


def test_a_lone_unreadable_trace_is_a_refusal(mixed, graph_file):
    result = command(graph_file, mixed[0] / "damaged.trace", "--json")
    assert result.exit_code == 2
    assert "is damaged at byte" in json.loads(result.stdout)["error"]


def test_a_trace_named_twice_counts_once(mixed, graph):
    folder = mixed[0] / "desk"
    fleet = simulator.verify([folder, folder / ".." / "desk" / "0.trace"], graph, reference=exporter.reference())
    assert (len(fleet.traces), fleet.verified_updates) == (2, 8)


def test_a_mismatch_before_damage_is_still_a_mismatch(tmp_path, graph):
    path = record(tmp_path / "a.trace", graph, fault=FAST_LEARNER)
    path.write_bytes(path.read_bytes() + b"more")
    assert simulator.verify(path, graph, reference=exporter.reference()).verdict == "mismatch"


def test_a_trace_that_breaks_the_reference_does_not_stop_the_rest(mixed, graph):
    built = []

    def factory(graph):
        reference = exporter.reference()(graph)
        expect = reference.expect

        def failing_once(*_):
            reference.expect = expect
            raise ZeroDivisionError("planted")

        reference.expect = failing_once
        built.append(reference)
        return reference

    fleet = simulator.verify(mixed[0] / "desk", graph, reference=factory)
    assert [trace.verdict for trace in fleet.traces] == ["unreadable", "match"]
    assert "ZeroDivisionError: planted" in fleet.traces[0].error
    assert (fleet.verdict, len(built)) == ("unverified", 1)


def test_a_platform_cannot_steer_the_terminal(tmp_path, graph, graph_file):
    for number in range(2):
        record(tmp_path / f"{number}.trace", graph, "Desk\x1b[2J\nmatch")
    assert str(simulator.verify(tmp_path, graph, reference=exporter.reference())).endswith("Desk?[2J?match")
    assert "Desk?[2J?match" in command(graph_file, tmp_path / "0.trace").stdout
    assert "Desk?[2J?match" in run("inspect", tmp_path / "0.trace").stdout


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a name is always text")
def test_a_name_that_is_not_text_stops_nothing(tmp_path, graph, graph_file):
    names = [str(record(tmp_path / name, graph)) for name in ("a.trace", os.fsdecode(b"caf\xe9.trace"))]
    result = command(graph_file, tmp_path, "--json", "--report", tmp_path / "fleet.html")
    assert (result.exit_code, [trace["trace"] for trace in json.loads(result.stdout)["traces"]]) == (0, names)


def test_bad_requests_are_refused(mixed, graph, tmp_path):
    for message, arguments in {
        "holds no .trace file": {"traces": tmp_path},
        "give a trace": {"traces": []},
        "number of jobs": {"jobs": 0},
        "give one of them": {"jobs": 2, "scheduler": "unused"},
        "also an input": {"report": mixed[0] / "cut.trace"},
        "cannot be sent to workers": {"jobs": 2, "reference": lambda graph: None},
        "exported without --model": {"reference": exporter.reference(model="net.py:Net")},
    }.items():
        with pytest.raises(InputError, match=message):
            simulator.verify(**{"traces": mixed[0], "graph": graph, "reference": exporter.reference()} | arguments)
