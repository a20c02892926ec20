"""The package works once pip has installed it, away from the checkout."""

import json
import os
import subprocess
import sys

import pytest

from tests.support import ROOT

OFFLINE = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation"]


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", *map(str, arguments), *OFFLINE], check=True, capture_output=True)


@pytest.mark.parametrize(("route", "runtime"), [("wheel", "csharp"), ("git", "onnxruntime")])
def test_export_and_simulate_work_when_installed(route, runtime, tmp_path):
    if route == "git" and not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    if route == "wheel":
        pip("wheel", ROOT, "--wheel-dir", tmp_path)
    site = tmp_path / "site"
    pip("install", "--target", site, next(tmp_path.glob("*.whl"), f"git+{ROOT.as_uri()}"))

    def run(*command):
        environment = os.environ | {"PYTHONPATH": str(site)}
        return subprocess.run(command, cwd=tmp_path, env=environment, check=True, capture_output=True, text=True).stdout

    assert run(sys.executable, "-c", "import simulator; print(simulator.__file__)").startswith(str(site))
    gradpack = next(site.glob("bin/gradpack*"))
    run(gradpack, "export")
    outcome = json.loads(run(gradpack, "simulate", "--example", "--updates", "5", "--runtime", runtime, "--json"))
    assert outcome["verdict"] == "match"
