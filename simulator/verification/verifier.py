"""Verifying a stream of calls: they are gathered, stacked, and judged on a second thread while the host runs on."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from simulator.contract import names
from simulator.contract.call import Call, Tensors
from simulator.contract.manifest import Manifest
from simulator.contract.state import Floats
from simulator.hosts.trainer import Diverged, is_finite
from simulator.verification.comparison import Comparison, Section, Stage
from simulator.verification.reference import Array, Reference
from simulator.verification.second_look import Findings, SecondLook

_CHUNK_FLOATS = 2**21
_CHUNK_CALLS = 256


@dataclass(frozen=True)
class Mismatch:
    update: int
    use: str
    stage: Stage
    tensor: str
    error: float
    limit: float
    found: Array | None = field(default=None, repr=False, compare=False)
    """The host's values. For a part of the state, this and `expected` are changes."""
    expected: Array | None = field(default=None, repr=False, compare=False)

    def __str__(self) -> str:
        where = f"update {self.update}" if self.use == names.UPDATE else f"the {self.use} call at update {self.update}"
        return (
            f"{where}, {self.stage} stage: {self.tensor} is off by {self.error:.3g}, and the limit is {self.limit:.3g}"
        )


class Mismatched(Exception):
    """Ends a run."""

    def __init__(self, mismatch: Mismatch) -> None:
        super().__init__(str(mismatch))
        self.mismatch = mismatch


class Judged(NamedTuple):
    """Calls of one use, with a row of `findings` each."""

    calls: Sequence[Call]
    sections: list[Section]
    findings: Findings


def host_mismatch(update: int, use: str, name: str, found: Floats, expected: Floats, limit: float = 0.0) -> Mismatch:
    error = float(np.abs(found - expected).max()) if found.shape == expected.shape else np.inf
    return Mismatch(update, use, "host", name, error, limit, found, expected)


class Verifier:
    """Raises Mismatched from `add` or `finish`, always for the earliest bad call."""

    def __init__(self, manifest: Manifest, reference: Reference) -> None:
        self._manifest, self._reference = manifest, reference
        self._pending: list[Call] = []
        self._pending_floats = 0
        self._worker = ThreadPoolExecutor(1)
        self._judging: Future[None] | None = None
        self._comparisons: dict[object, Comparison] = {}
        self._revision, self._state = -1, np.empty(0, np.float32)
        self.listeners: list[Callable[[Judged], None]] = []
        self.verified_updates = 0
        self.verified_calls: dict[str, int] = defaultdict(int)
        self.excused_updates = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._worker.shutdown()

    def add(self, call: Call) -> None:
        incoming = call.feeds[names.STATE_IN]
        if (
            call.revision <= self._revision
            and incoming is not self._state
            and not np.array_equal(incoming, self._state)
        ):
            self.finish()
            raise Mismatched(host_mismatch(call.update, call.use, names.STATE_IN, incoming, self._state))
        self._revision, self._state = call.revision, incoming
        if names.STATE in call.results:
            self._revision += 1
            if not is_finite(call.results):
                return
            self._state = call.results[names.STATE]
        self._pending.append(call)
        self._pending_floats += sum([tensor.size for tensor in call.feeds.values()])
        if self._pending_floats >= _CHUNK_FLOATS or len(self._pending) >= _CHUNK_CALLS:
            self._submit()

    def finish(self) -> None:
        self._submit()
        self._wait()

    def _wait(self) -> None:
        if self._judging is not None:
            self._judging.result()

    def _submit(self) -> None:
        self._wait()
        calls, self._pending, self._pending_floats = self._pending, [], 0
        self._judging = self._worker.submit(self._judge_chunk, calls)

    def _judge_chunk(self, calls: list[Call]) -> None:
        groups: dict[object, list[int]] = defaultdict(list)
        for place, call in enumerate(calls):
            groups[call.use, *[tensor.shape for tensor in (*call.feeds.values(), *call.results.values())]].append(place)
        mismatches: dict[int, Mismatch] = {}
        excused = np.zeros(len(calls), bool)
        for key, places in groups.items():
            with np.errstate(all="ignore"):
                excused[places], failure = self._judge(key, [calls[place] for place in places])
            if failure:
                mismatches[places[failure[0]]] = failure[1]
        passed = min(mismatches, default=len(calls))
        self.excused_updates += int(excused[:passed].sum())
        for call in calls[:passed]:
            self.verified_calls[call.use] += 1
            self.verified_updates += call.use == names.UPDATE
        if mismatches:
            raise Mismatched(mismatches[passed])

    def _judge(self, key: object, calls: list[Call]) -> tuple[Sequence[bool], tuple[int, Mismatch] | None]:
        """Which calls were excused, and the first that fails."""
        use = calls[0].use
        feeds, results = _stack([call.feeds for call in calls]), _stack([call.results for call in calls])
        shapes = {role: tensor.shape for role, tensor in calls[0].results.items()}
        for role, shape in self._reference.shapes(use, calls[0].feeds).items():
            if shapes[role] != shape:
                name = f"the shape of {self._manifest.uses[use].outputs[role]}"
                return [False], (0, Mismatch(calls[0].update, use, "forward", name, np.inf, 0.0))
        if key not in self._comparisons:
            self._comparisons[key] = Comparison(self._manifest, use, shapes)
        comparison = self._comparisons[key]

        found, incoming = comparison.flatten(results), feeds[names.STATE_IN][:, 0]
        expected = comparison.flatten(self._reference.expect(use, feeds, results))
        limits = comparison.limits(expected, incoming)
        findings = Findings(comparison.errors(found, expected), limits, np.zeros(len(calls), bool))
        if (doubtful := np.flatnonzero(findings.failing)).size:
            picked = ({name: values[doubtful] for name, values in group.items()} for group in (feeds, results))
            second = SecondLook(self._reference, comparison, use, *picked).judge()
            findings.errors[doubtful], findings.limits[doubtful] = second.errors, second.limits
            findings.excused[doubtful] = second.excused

        failing = np.flatnonzero(findings.failing)
        count = int(failing[0]) + 1 if failing.size else len(calls)
        for listener in self.listeners:
            settled = Findings(findings.errors[:count], findings.limits[:count], findings.excused[:count])
            listener(Judged(calls[:count], comparison.sections, settled))
        if not failing.size:
            return findings.excused.tolist(), None
        row = count - 1
        over = np.flatnonzero(~(findings.errors[row] <= findings.limits[row]))
        # A wrong step also shows in what is derived from it, such as the target's copy.
        column = min(over, key=lambda column: comparison.sections[column].stage == "state")
        section = comparison.sections[column]
        base = incoming[row, section.span] if section.role == names.STATE else 0
        error, limit = float(findings.errors[row, column]), float(findings.limits[row, column])
        values = (side[section.role][row, section.span] - base for side in (found, expected))
        return findings.excused.tolist(), (
            row,
            Mismatch(calls[row].update, use, section.stage, section.tensor, error, limit, *values),
        )


def _stack(tensors: list[Tensors]) -> Tensors:
    return {name: np.array([group[name] for group in tensors]) for name in tensors[0]}


def run_to_verdict(run: Callable[[], None], verifier: Verifier | None) -> Mismatched | Diverged | None:
    """What ended a run early, if anything. A mismatch among the calls still being judged came first, and wins."""
    ending: Mismatched | Diverged | None = None
    try:
        run()
    except (Mismatched, Diverged) as error:
        ending = error
    try:
        if verifier:
            verifier.finish()
    except Mismatched as error:
        ending = error
    return ending
