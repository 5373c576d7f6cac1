import subprocess
import sys
from importlib.util import find_spec

import pytest


@pytest.mark.skipif(not find_spec("triton"), reason="needs a CUDA build of PyTorch")
def test_triton_imports_after_window_opens(opengl):
    code = "from inion.display.window import Window; Window((64, 64), True); import triton"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
