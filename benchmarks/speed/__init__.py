"""One update and one action, timed beside the peers. Run `python -m benchmarks.speed`."""
