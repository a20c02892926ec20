import csv

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from simulator.contract.spaces import Spaces
from simulator.errors import InputError
from simulator.transitions import WRITERS, Transitions, read_transitions, write_transitions
from tests.transitions.support import contents, episodes, whole, without

each_format = pytest.mark.parametrize("suffix", [".npz", ".csv", ".jsonl", ".parquet", ".rows"])


@st.composite
def recordings(draw):
    count = draw(st.integers(1, 4))

    def column(dtype, *shape):
        finite = {"allow_nan": False, "allow_infinity": False} if dtype == "f4" else None
        return draw(arrays(dtype, (count, *shape), elements=finite))

    columns = {name: column(bool) for name in ("done", "interrupted", "last")} | {"reward": column("f4")}
    sensors = [("f4", 1), ("f4", 11), ("f4", 1, 3), ("f4", 2, 2), ("f4", 5, 2, 3), ("u1", 3, 2, 2)]
    for index, sensor in enumerate(draw(st.lists(st.sampled_from(sensors), min_size=1, max_size=3))):
        columns |= {f"obs_{index}": column(*sensor), f"next_obs_{index}": column(*sensor)}
    continuous, branches = draw(st.sampled_from([(0, [3]), (1, []), (2, []), (2, [4, 1])]))
    columns["action"] = np.hstack([column("f4", continuous), column("i1", len(branches))])
    if branches and draw(st.booleans()):
        columns |= {name: column(bool, sum(branches)) for name in ("action_masks", "next_action_masks")}
    return Transitions.from_columns(columns | {"continuous": continuous, "branches": branches})


@each_format
@settings(max_examples=25)
@given(recordings())
def test_reads_back_equal(tmp_path_factory, suffix, transitions):
    path = tmp_path_factory.getbasetemp() / f"round-trip{suffix}"
    write_transitions(transitions, path)
    assert contents(read_transitions(path)) == contents(transitions)


@each_format
def test_a_file_of_many_blocks_reads_back_equal(tmp_path, suffix):
    transitions = Transitions.from_columns(episodes(lengths=(900, 700, 800), width=12))
    write_transitions(transitions, tmp_path / f"a{suffix}")
    assert contents(read_transitions(tmp_path / f"a{suffix}")) == contents(transitions)


def test_npz_has_the_documented_columns(tmp_path):
    transitions = Transitions.from_columns(episodes() | {"action_masks": np.ones((9, 3))})
    write_transitions(transitions, tmp_path / "a.npz")
    with np.load(tmp_path / "a.npz") as file:
        assert " ".join(file) == (
            "obs_0 next_obs_0 action reward done interrupted last action_masks next_action_masks continuous branches"
        )
        assert np.array_equal(file["next_obs_0"], whole(transitions, "next_obs_0"))
        assert (file["action"].shape, file["continuous"], file["branches"].tolist()) == ((9, 1), 0, [3])


@each_format
def test_action_names_survive_and_follow_a_graphs_numbering(tmp_path, suffix):
    names = ("=1+1", '@"é", ;', "-x", "+y")
    graph = Spaces(((1,),), branches=(4,), action_names=(names,))
    transitions = Transitions.from_columns({"obs": [1, 2], "action": ["-x", "=1+1"]}, graph, needs=())
    path = tmp_path / f"a{suffix}"
    write_transitions(transitions, path)
    assert contents(read_transitions(path, needs=())) == contents(transitions)
    reverse = Spaces(((1,),), branches=(4,), action_names=(names[::-1],))
    assert read_transitions(path, spaces=reverse, needs=()).action.tolist() == [[1], [3]]
    if suffix == ".csv":
        with path.open(newline="", encoding="utf-8") as file:
            cells = [cell for row in csv.reader(file) for cell in row]
        assert any("=1+1" in cell for cell in cells)
        assert not any(cell.startswith(tuple("=@+-")) for cell in cells)


@each_format
def test_placeholders_are_not_written_as_if_they_were_real(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    write_transitions(Transitions.from_columns(without(episodes(), "reward"), needs=()), path)
    with pytest.raises(InputError, match="no reward column"):
        read_transitions(path)
    columns = without(episodes(), "next_obs")
    write_transitions(Transitions.from_columns(columns, needs=()), path)
    assert contents(read_transitions(path)) == contents(Transitions.from_columns(columns))


def test_an_interrupted_write_leaves_the_earlier_file(tmp_path, monkeypatch):
    def interrupted(transitions, file):
        file.write(b"half")
        raise KeyboardInterrupt

    monkeypatch.setitem(WRITERS, ".npz", interrupted)
    (tmp_path / "a.npz").write_bytes(b"earlier")
    with pytest.raises(KeyboardInterrupt):
        write_transitions(Transitions.from_columns(episodes()), tmp_path / "a.npz")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"earlier"]


def test_an_unknown_suffix_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"must end in one of \.npz"):
        write_transitions(Transitions.from_columns(episodes()), tmp_path / "a.xlsx")
