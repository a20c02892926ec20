import numpy as np
import pytest

from simulator.errors import InputError
from simulator.transitions import WRITERS, read_transitions
from tests.support import graph, refusal, run, run_json, verified
from tests.transitions.support import contents, episodes, without


def assert_same_rows(source, out):
    assert run_json("convert", source, out)[1]["transitions"] == len(read_transitions(source, needs=()))
    for needs in ((), ("reward", "done"), ("reward", "done", "next_obs")):
        assert contents(read_transitions(out, needs=needs)) == contents(read_transitions(source, needs=needs))


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize("labels", [{}, {"agent": np.arange(9) % 2}])
def test_rows_without_a_next_observation_are_kept_and_marked(suffix, labels, caplog):
    np.savez("in.npz", **without(episodes(), "next_obs"), **labels)
    assert run("convert", "in.npz", "marked.npz").exit_code == 0
    assert "no next_obs column" in caplog.text
    with np.load("marked.npz") as file:
        assert (len(file["next_obs_0"]), file["interrupted"][6], file["has_next_obs"][6]) == (9, True, False)
    assert_same_rows("in.npz", f"out{suffix}")


def test_every_sample_converts_without_loss(samples):
    for source in (samples / "transitions").iterdir():
        if source.suffix not in (".pkl", ".md", ".py"):
            assert_same_rows(source, "out.npz")


def test_export_refuses_actions_that_its_recording_would_not_fit():
    np.savez("pairs.npz", **episodes() | {"action": np.ones((9, 2))})
    assert "the file has 2" in refusal("export", "--like", "pairs.npz", "--branches", "2")


def test_cloning_keeps_the_marked_rows_and_dqn_never_trains_on_their_placeholders():
    np.savez("in.npz", **without(episodes(), "next_obs"))
    rows = read_transitions("in.npz", needs=())
    assert verified(graph(rows.spaces, algo="bc"), rows, updates=3, runtime="csharp").verdict == "match"
    with pytest.raises(InputError, match="learns from next_obs"):
        verified(graph(rows.spaces), rows)
