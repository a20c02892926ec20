"""Handing traces to workers, a few at a time, and surviving the death of any."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait

from simulator.errors import InputError, first_line
from simulator.fleet.checking import Checked, unreadable
from simulator.fleet.workers import Workers


def check_all(paths: Iterable[str], workers: Workers) -> Iterator[Checked]:
    """One result per path, in the order that they finish."""
    lost: list[str] = []
    yield from _run(paths, workers, lost, alone=False)
    # A death takes innocent traces with it. Only one that also kills a worker by itself is to blame.
    deadly: list[str] = []
    yield from _run(lost, workers, deadly, alone=True)
    for path in deadly:
        yield unreadable(path, "it ends every worker that checks it, perhaps for lack of memory")


def _run(paths: Iterable[str], workers: Workers, lost: list[str], alone: bool) -> Iterator[Checked]:
    waiting, running = deque(paths), dict[Future[Checked], str]()
    while waiting or running:
        capacity = 1 if alone else workers.capacity()
        while waiting and len(running) < capacity:
            path = waiting.popleft()
            try:
                running[workers.submit(path)] = path
            except (OSError, MemoryError) as error:
                yield unreadable(path, error)
        # The timeout lets Ctrl-C through on Windows, and lets new workers be noticed.
        for future in wait(running, timeout=1, return_when=FIRST_COMPLETED).done:
            path = running.pop(future)
            try:
                yield future.result()
            except workers.deaths:
                lost.append(path)
            except CancelledError as error:
                raise InputError("lost the scheduler before every trace was checked") from error
            except InputError:
                raise
            except Exception as error:  # A trace's own faults are results, so this is the workers' installation.
                raise InputError(f"the workers failed: {type(error).__name__}: {first_line(error)}") from error
