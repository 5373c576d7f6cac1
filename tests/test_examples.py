import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
EXPECTED = {
    "compare_your_models.py": r"(?s)auto .*pyRiemann .*braindecode .*Own loop: \[",
    "keypad.py": r"1[12] of 12 keys are right",
    "pretrain_and_compare.py": r"pre-trained",
    "scikit_learn_and_moabb.py": r"MOABB: \[0\.\d+, 0\.\d+\]",
}
# The real network, without the rest of braindecode, whose torchaudio needs a CUDA build of PyTorch.
ONE_NETWORK = f"""
import runpy, sys
sys.path.append({str(ROOT)!r})
from devtools.braindecode_modules import import_braindecode_model
module = import_braindecode_model("shallow_fbcsp")
sys.modules["braindecode"] = sys.modules["braindecode.models"] = module
runpy.run_path(sys.argv[1])
"""


@pytest.mark.parametrize("example", sorted((ROOT / "examples").glob("*.py")), ids=lambda p: p.name)
def test_example_runs(example, tmp_path):
    homes = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "MNE_DATA"), str(tmp_path))
    command = [sys.executable, example]
    if "from moabb" in example.read_text(encoding="utf-8") and not find_spec("moabb"):
        pytest.skip("the example needs MOABB")
    if "from braindecode" in example.read_text(encoding="utf-8"):
        if not find_spec("braindecode"):
            pytest.skip("the example needs braindecode")
        command[1:1] = "-c", ONE_NETWORK
    run = subprocess.run(
        command, cwd=tmp_path, env=os.environ | homes, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    assert re.search(EXPECTED[example.name], run.stdout)


ARCHITECTURE_CHECKS = """
train, test = (inion.simulate("erp", seed=seed, signal=3) for seed in (0, 1))
inion.Decoder(PARADIGM, NearestMean).fit(train).save("model.inion")
assert inion.load("model.inion").score(test) > 0.9
assert inion.embed("conv.inion", test).embeddings.shape[1] == 2 * 16
assert (table["label"] == table["predicted"]).mean() > 0.9 and table["seconds"].min() < 1
"""


def test_architecture_examples_work(tmp_path):
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    code = "\n".join([*re.findall(r"```python\n(.*?)```", page, re.DOTALL), ARCHITECTURE_CHECKS])
    # A subprocess, since the examples register a method and an encoder.
    run = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
