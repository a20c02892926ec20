"""How long transitions take to load, and in how much memory: `python -m benchmarks.loading [FILE...]`.

Each load runs in a new process that has already imported its reader. Time is that process's CPU time. Memory is how far
its resident set rises, which needs Linux; elsewhere only the time is shown. Each case is also run at a quarter of its
size: linear time shows as a growth of about 4.
"""

import argparse
import multiprocessing
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import import_module
from math import nan, prod
from pathlib import Path

import numpy as np

from simulator.errors import notices
from simulator.transitions import Transitions, read_transitions, write_transitions
from tests.transitions import demos

MB = 1e6
READERS = {".npz": "npz", ".hdf5": "hdf5", ".parquet": "parquet", ".csv": "delimited", ".jsonl": "jsonl"}
Maker = Callable[[Path, int], None]


def save_episodes(path: Path, rows: int, images: bool) -> None:
    random = np.random.default_rng(0)
    length = 100
    walks = (rows // length, length + 1)
    if images:
        frames = random.integers(256, size=(*walks, 1, 84, 84), dtype=np.uint8)
    else:
        frames = random.standard_normal((*walks, 8), np.float32)
    columns = {
        "obs": frames[:, :-1].reshape(rows, *frames.shape[2:]),
        "next_obs": frames[:, 1:].reshape(rows, *frames.shape[2:]),
        "action": random.integers(4, size=rows),
        "reward": random.standard_normal(rows, np.float32),
        "done": np.arange(rows) % length == length - 1,
    }
    if path.suffix == ".hdf5":
        with import_module("h5py").File(path, "w") as file:
            file.update(columns)
    else:
        write_transitions(Transitions.from_columns(columns), path)


def save_camera_demo(path: Path, rows: int) -> None:
    board = np.random.default_rng(0).integers(256, size=(1, 7, 7, 3), dtype=np.uint8)
    camera = demos.camera((84, 84, 3), board.repeat(12, axis=1).repeat(12, axis=2))
    path.write_bytes(demos.demo([demos.record([camera], [1])] * (rows + 1)))


def save_demo_folder(folder: Path, files: int) -> None:
    folder.mkdir()
    data = demos.demo([demos.record([demos.sensor(np.full(32, step))], [1]) for step in range(51)])
    for index in range(files):
        (folder / f"{index}.demo").write_bytes(data)


def cases() -> Iterator[tuple[str, int, Maker]]:
    for suffix in (".npz", ".hdf5", ".parquet", ".csv", ".jsonl"):
        yield f"vectors{suffix}", 1_000_000, partial(save_episodes, images=False)
    for suffix in (".npz", ".hdf5", ".parquet"):
        yield f"frames{suffix}", 50_000, partial(save_episodes, images=True)
    yield "frames.demo", 50_000, save_camera_demo
    yield "demos", 10_000, save_demo_folder


def resident(field: str) -> float:
    status = Path("/proc/self/status")
    found = re.search(rf"{field}:\s*(\d+) kB", status.read_text()) if status.exists() else None
    return 1024 * int(found[1]) if found else nan


def load(path: Path) -> tuple[int, float, float, int, int]:
    """Rows, seconds, and bytes: the peak, the decoded columns, and what stays in memory."""
    notices.disabled = True
    reader = READERS.get(path.suffix, "demo")
    import_module(f"simulator.transitions.formats.{reader}")
    before, start = resident("VmRSS"), time.process_time()
    transitions = read_transitions(path)
    seconds, peak = time.process_time() - start, resident("VmHWM") - before
    decoded = sum(prod(column.shape) * column.dtype.itemsize for column in transitions.columns().values())
    arrays = [*transitions.frames, *(value for value in vars(transitions).values() if isinstance(value, np.ndarray))]
    return len(transitions), seconds, peak, decoded, sum(array.nbytes for array in arrays)


def load_afresh(path: Path) -> tuple[int, float, float, int, int]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(load, path).result()


def report(path: Path, quarter_seconds: float = nan) -> None:
    rows, seconds, peak, decoded, kept = load_afresh(path)
    print(
        f"| {path.name} | {rows:,} | {seconds:.3g} | {seconds / quarter_seconds:.1f} "
        f"| {decoded / MB:.0f} | {kept / MB:.0f} | {peak / MB:.0f} | {peak / kept:.2f} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="measure these instead of the generated cases")
    parser.add_argument("--only", default="", help="run the cases whose name contains this")
    options = parser.parse_args()
    notices.disabled = True
    print("| Case | Rows | Seconds | Growth | Decoded MB | Kept MB | Peak MB | Peak / kept |\n" + "|---" * 8 + "|")
    for path in options.files:
        report(path)
    for name, size, save in () if options.files else cases():
        if options.only in name:
            with tempfile.TemporaryDirectory() as folder:
                save(quarter := Path(folder, f"quarter-{name}"), size // 4)
                save(full := Path(folder, name), size)
                report(full, load_afresh(quarter)[1])


if __name__ == "__main__":
    main()
