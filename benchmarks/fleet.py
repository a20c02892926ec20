"""Time `verify` on folders of small traces: in one process, in several, and on a local Dask cluster.

    python benchmarks/fleet.py [--traces 100 1000] [--updates 20] [--workers 2]

Times are wall seconds of the whole command, start-up included. One trace in fifty is faulty, and each run must find
exactly those.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

FAULTY_EVERY = 50


def make_traces(folder: Path, graph_file: Path, count: int, updates: int) -> set[str]:
    """Returns the faulty ones."""
    from simulator import Graph
    from tests.fleet.devices import FAST_LEARNER, record

    graph, faulty = Graph.read(graph_file), set()
    for number in range(count):
        fault = None if number % FAULTY_EVERY else FAST_LEARNER
        path = folder / f"{number:05}.trace"
        record(path, graph, f"device {number % 5}", fault, start=updates, updates=updates, seed=number)
        if fault:
            faulty.add(str(path))
    return faulty


def time_verify(folder: Path, graph_file: Path, faulty: set[str], options: list[str]) -> float:
    command = [sys.executable, str(ROOT / "cli.py"), "verify", str(folder), "--graph", str(graph_file), "--json"]
    started = time.perf_counter()
    output = subprocess.run(command + options, stdout=subprocess.PIPE).stdout
    seconds = time.perf_counter() - started
    traces = json.loads(output)["traces"]
    found = {trace["trace"]: trace["verdict"] for trace in traces if trace["verdict"] != "match"}
    if found != dict.fromkeys(faulty, "mismatch") or len(traces) != len(list(folder.iterdir())):
        raise SystemExit(f"wrong verdicts with {options}: {found}")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--traces", type=int, nargs="+", default=[100, 1000])
    parser.add_argument("--updates", type=int, default=20, help="per trace")
    parser.add_argument("--workers", type=int, default=2)
    arguments = parser.parse_args()

    import exporter
    from tests.fleet.cluster import local_cluster

    print("| Traces | Workers | Seconds | Traces/s |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        graph_file = Path(scratch, "model.onnx")
        exporter.export(graph_file)
        for count in arguments.traces:
            folder = Path(scratch, str(count))
            faulty = make_traces(folder, graph_file, count, arguments.updates)
            seconds = {
                "one process": time_verify(folder, graph_file, faulty, []),
                f"--jobs {arguments.workers}": time_verify(
                    folder, graph_file, faulty, ["--jobs", str(arguments.workers)]
                ),
            }
            # A new cluster each time, so that its workers too pay for importing PyTorch.
            with local_cluster(arguments.workers, Path(scratch)) as cluster:
                options = ["--scheduler", cluster.scheduler_address]
                seconds[f"Dask, {arguments.workers} workers"] = time_verify(folder, graph_file, faulty, options)
            for name, taken in seconds.items():
                print(f"| {count:,} | {name} | {taken:.1f} | {count / taken:.1f} |", flush=True)


if __name__ == "__main__":
    main()
