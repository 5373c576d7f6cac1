import ctypes.util
import os
from pathlib import Path

import pytest
from hypothesis import settings

# Tests run side by side, and more threads than cores make small matrix products crawl.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(variable, "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of real recordings, which cannot be redistributed with the project."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real recordings are not beside this checkout")
    return folder


@pytest.fixture(scope="session")
def opengl():
    """Skip unless offscreen rendering is available."""
    if not ctypes.util.find_library("EGL"):
        pytest.skip("drawing without a display needs: apt install libegl1 libgl1-mesa-dri")
