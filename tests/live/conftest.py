from functools import cache

import pytest

import inion
from inion.io.simulation import KEYPAD


@pytest.fixture(scope="session")
def fitted():
    """Return a cached factory of SSVEP decoders, fitted on simulated data."""

    @cache
    def fit(method="etrca", window=0.5, idle=None, **options):
        decoder = inion.Decoder("ssvep", method, None, window, KEYPAD, idle=idle, **options)
        return decoder.fit(inion.simulate("ssvep", 3, idle=idle))

    return fit


@pytest.fixture(scope="session")
def session():
    """A second session of the same subject, with 12 command trials and 3 idle trials."""
    return inion.simulate("ssvep", 1, seed=1, idle="rest")
