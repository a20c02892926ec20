"""Verifying the updates that a device recorded."""

import time
from pathlib import Path

from simulator.commands.outcome import Outcome, conclude
from simulator.contract import names
from simulator.contract.graph import DEFAULT_PATH, Graph
from simulator.contract.trace import TraceReader
from simulator.errors import InputError, notices
from simulator.files import PathLike
from simulator.hosts.trainer import Diverged, is_finite
from simulator.verification.reference import Reference, ReferenceFactory
from simulator.verification.verifier import Verifier, run_to_verdict


def verify(trace: PathLike, graph: PathLike | Graph = DEFAULT_PATH, *, reference: ReferenceFactory) -> Outcome:
    """Apply `simulate`'s comparison to every call in a trace."""
    graph = Graph.read(graph)
    return verify_trace(trace, graph, reference(graph))


def verify_trace(path: PathLike, graph: Graph, reference: Reference) -> Outcome:
    manifest, losses = graph.manifest, [None]

    def check_calls() -> None:
        for number, call in enumerate(reader.calls(manifest)):
            if number == 0:
                manifest.state.check(call.feeds[names.STATE_IN], f"the first state in {path}")
            verifier.add(call)
            if names.STATE in call.results and not is_finite(call.results):
                reader.updates = call.update - 1
                raise Diverged
            if call.use == names.UPDATE:
                losses[0] = call.results["loss"].flat[0].item()

    started = time.perf_counter()
    try:
        with Path(path).open("rb") as file, Verifier(manifest, reference) as verifier:
            reader = TraceReader(file, path)
            ending = run_to_verdict(check_calls, verifier)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if ending is None and not verifier.verified_updates:
        raise InputError(f"{path} holds no whole update, so there is nothing to verify")
    if ending is None and not reader.finished:
        notices.warning(f"{path} was cut or never closed: its whole records were checked")
    return conclude(verifier, ending, reader.updates, losses[0], time.perf_counter() - started, reader.header.platform)
