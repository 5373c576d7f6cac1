"""User-defined methods, and the toolkit that they import."""

import inspect
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from simulated import make_ssvep_task

import inion
from inion.methods import toolkit


def test_band_pass_keeps_only_requested_band():
    task = make_ssvep_task(n_window=512)
    times = np.arange(task.n_times) / task.sfreq
    X = np.sin(2 * np.pi * np.array([[[10], [30]]]) * times)
    amplitudes = toolkit.apply_band_pass(X, task, [[8, 12], [26, 34]], order=4).std(axis=-1)
    assert amplitudes[0] == pytest.approx(np.eye(2) * 0.5**0.5, abs=0.08)


def test_method_docstring_example_decodes_erp():
    example = textwrap.dedent(inspect.getdoc(inion.Method).split("Examples\n--------\n")[1])
    namespace = {"inion": inion, "__name__": "example"}
    exec("\n".join(line[4:] for line in example.splitlines()), namespace)
    training, test = (inion.simulate("erp", 2, seed=seed, signal=3) for seed in (0, 1))
    assert namespace["decoder"].fit(training).score(test) > 0.8


def test_pytorch_is_imported_only_for_network_method():
    script = """
import sys
from inion.methods.toolkit import *
assert "torch" not in sys.modules
from inion.methods.toolkit import NetworkMethod
assert NetworkMethod.is_network
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_user_method_is_distinct_from_builtin_of_same_name(tmp_path):
    class Riemann(inion.Method):
        def learn(self, X, y, people):
            self.offset_ = 3.0

        def scores(self, X):
            return 0 * X[:, 0, :2] + [self.offset_, 0]

    recording = inion.simulate("mi", 1, sfreq=64)
    inion.Decoder("mi", Riemann).fit(recording).save(tmp_path / "model.inion")
    method = inion.load(tmp_path / "model.inion").model_.method
    assert type(method) is Riemann and method.offset_ == 3
