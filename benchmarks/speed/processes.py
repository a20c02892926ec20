"""Contestants as processes, all pinned to one core. Linux only."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

CORE = max(os.sched_getaffinity(0))
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS")} | {
    **dict.fromkeys(
        ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TORCHINDUCTOR_COMPILE_THREADS"), "1"
    ),
    "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false",
    "JAX_CPU_ENABLE_ASYNC_DISPATCH": "false",
}


def start(command: list[str], log: Path) -> subprocess.Popen[str]:
    with log.open("w") as errors:
        return subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
            bufsize=1,
            env=ENVIRONMENT,
            preexec_fn=lambda: os.sched_setaffinity(0, {CORE}),
        )


def peak_megabytes(process: subprocess.Popen[str]) -> float:
    with suppress(OSError, TypeError):
        return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024
    return 0.0


class PythonProcess:
    def __init__(self, name: str, folder: Path) -> None:
        self._log, started = folder / f"{name}.log", time.perf_counter()
        self._process = start([sys.executable, "-m", "benchmarks.speed.worker", name, str(folder)], self._log)
        self._reply()
        self._first = time.perf_counter() - started
        self.measure("warm")

    def measure(self, order: str = "time") -> dict[str, float]:
        self._process.stdin.write(order + "\n")
        return self._reply() | {"first_s": self._first, "peak_mb": peak_megabytes(self._process)}

    def close(self) -> None:
        self._process.communicate()

    def _reply(self) -> dict[str, float]:
        if not (line := self._process.stdout.readline()):
            raise RuntimeError(self._log.read_text().strip().splitlines()[-1][:200])
        return json.loads(line)


class CSharpProcess:
    """The console program warms up, times and ends, so each round starts a new one."""

    def __init__(self, command: list[str], folder: Path) -> None:
        self._command, self._log = command, folder / "csharp.log"

    def measure(self) -> dict[str, float]:
        started, peak = time.time(), 0.0
        process = start(self._command, self._log)
        while process.poll() is None:
            peak = max(peak, peak_megabytes(process))
            time.sleep(0.02)
        output = process.communicate()[0]
        if process.returncode:
            raise RuntimeError(self._log.read_text()[:200])
        found = json.loads(output)
        return {
            "update_us": found["update_us"],
            "act_us": found["act_us"],
            "first_s": found["first_update_at"] - started,
            "peak_mb": peak,
        }

    def close(self) -> None:
        pass
