"""Runs a scenario script in a loopback-only network namespace."""

import subprocess
import sys

import pytest

from devtools import loopback


def run_scenario(script, directory, *arguments):
    """Run `script` in `directory`, and assert that it succeeds. Skip without a namespace."""
    if skip_reason := loopback.get_skip_reason():
        pytest.skip(skip_reason)
    command = loopback.wrap_command(sys.executable, script, *arguments)
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=600)
    assert process.returncode == 0, process.stderr
