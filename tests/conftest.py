import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("OMP_NUM_THREADS", "1")
settings.register_profile("gradpack", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("gradpack")


@pytest.fixture(scope="session")
def samples():
    """The folder of real recordings, policies and configs."""
    folder = os.environ.get("GRADPACK_SAMPLES")
    if not folder:
        pytest.skip("GRADPACK_SAMPLES is not set")
    return Path(folder).resolve()
