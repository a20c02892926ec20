"""What `simulate` costs: verified beside plain eager training, unverified beside the bare graph, start-up, and memory.

    python -m benchmarks.replay [S M V]

Times are wall time. Verification has a thread of its own, so it can use a second core; the rest use one.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import exporter
import simulator
from benchmarks.speed.contestants import Contestant, graph, pytorch
from benchmarks.speed.models import prepare
from benchmarks.speed.processes import peak_megabytes
from benchmarks.speed.workloads import Workload, workloads
from simulator.transitions import CARTPOLE

ROUNDS = 5
CLI = [sys.executable, str(Path(__file__).parents[1] / "cli.py")]


def recording(workload: Workload, rows: int = 2000) -> simulator.Transitions:
    if workload.shape == (4,):
        return simulator.read_transitions(CARTPOLE)
    random = np.random.default_rng(0)
    seen = random.random((rows + 1, *workload.shape), np.float32)
    columns = {"obs": seen[:-1], "next_obs": seen[1:], "action": np.arange(rows) % workload.actions}
    columns |= {"branches": [workload.actions], "continuous": 0}
    return simulator.Transitions.from_columns(
        columns | {"reward": random.normal(size=rows), "done": random.random(rows) < 0.05}
    )


def race(workload: Workload, folder: Path) -> str:
    prepare(workload, folder, for_ort_training=False)
    rows, built = recording(workload), simulator.Graph.read(folder / "model.onnx")
    updates = 4000 if built.manifest.state.size < 50_000 else 400

    def looped(contestant: Contestant) -> Callable[[], float]:
        def run() -> float:
            started = time.perf_counter()
            for number in range(updates):
                contestant.update(number)
            return updates / (time.perf_counter() - started)

        return run

    def simulated(**options: object) -> Callable[[], float]:
        def run() -> float:
            outcome = simulator.simulate(rows, built, updates=updates, **options)
            assert not outcome.failed, outcome
            return outcome.updates_per_second

        return run

    runs = [looped(pytorch.eager(workload, folder)), simulated(reference=exporter.reference())]
    runs += [
        simulated(reference=exporter.reference(), runtime="csharp"),
        looped(graph.plain_session(workload, folder)),
        simulated(),
    ]
    eager, verified, csharp, bare, unverified = (
        1e6 / statistics.median(rates) for rates in zip(*([run() for run in runs] for _ in range(ROUNDS)), strict=True)
    )
    checked = " | ".join(f"{value:,.0f} ({eager / value:.2f}x)" for value in (verified, csharp))
    unchecked = f"{bare:,.0f} | {unverified:,.0f} ({unverified / bare - 1:+.0%})"
    return f"| {workload.name} | {eager:,.0f} | {checked} | {unchecked} |"


def command_cost(folder: Path, *arguments: str) -> tuple[float, float]:
    """Wall seconds and peak MB of a whole command."""
    started, peak = time.perf_counter(), 0.0
    with subprocess.Popen([*CLI, *arguments], cwd=folder, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, peak_megabytes(process))
            time.sleep(0.005)
    assert process.returncode == 0
    return time.perf_counter() - started, peak


def main() -> None:
    print("| µs per update | Eager | Verified | Verified, C# | Bare graph | `--no-verify` |\n|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for workload in workloads(seed=0):
            if workload.name in (sys.argv[1:] or "SMV"):
                print(race(workload, folder), flush=True)
        if sys.argv[1:]:
            return
        print(f"export: {command_cost(folder, 'export')[0]:.1f} s")
        first = (
            command_cost(folder, "simulate", "--example", "--no-verify", "--updates", "1")[0] for _ in range(ROUNDS)
        )
        print(f"simulate --no-verify --updates 1: {statistics.median(first):.2f} s")
        for updates in (1000, 10_000, 100_000):
            seconds, peak = command_cost(folder, "simulate", "--example", "--updates", str(updates))
            print(f"simulate --updates {updates}: {seconds:.1f} s, {peak:.0f} MB")


if __name__ == "__main__":
    main()
