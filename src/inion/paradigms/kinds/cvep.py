"""Code-modulated visual evoked potentials: each key has a distinct binary code."""

from inion.paradigms.paradigm import Member, Paradigm

PARADIGM = Paradigm(
    "cvep",
    tmin=0.0,
    window=2.1,
    tail=6.5,
    band=(6, 90),
    flickers=True,
    coded=True,
    phase_locked=True,
    commands=True,
    adapts=True,
    longest_wait=6.0,
    metric="itr",
    members=(Member("response"),),
    cold_start=(Member("response"),),
    presets={"response": {"noise_prior": 0.6}},  # longer trials estimate the noise well
)
