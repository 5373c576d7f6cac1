"""Steady-state visual evoked potentials: each key has a distinct stimulus frequency."""

from inion.paradigms.paradigm import Member, Paradigm

PARADIGM = Paradigm(
    "ssvep",
    tmin=0.135,
    window=1.0,
    lead=0.135,
    band=(8, 90),
    flickers=True,
    phase_locked=True,
    commands=True,
    adapts=True,
    metric="itr",
    members=(),  # `auto` chooses by whether the trials are phase-locked
    cold_start=(Member("response"),),
    presets={"riemann": {"bands": ((4, 45),), "order": 2}},
)
