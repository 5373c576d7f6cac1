"""Motor imagery: mu and beta desynchronisation over the cortex of the imagined limb."""

from itertools import pairwise

from inion.paradigms.paradigm import Member, Paradigm

_WIDE_BAND = {"bands": ((4, 32),), "n_parts": 1, "n_delays": 7, "shrinkage": 0.02}
_BANDS = tuple(pairwise((4, 8, 10, 12, 15, 19, 24, 32)))

PARADIGM = Paradigm(
    "mi",
    tmin=0.5,
    window=3.5,
    lead=0.5,
    band=(4, 38),
    precut_epochs=True,
    commands=True,
    adapts=True,
    classes=("left", "right"),
    members=(Member("smr", 0.6), Member("riemann", 0.3), Member("riemann", 0.3, _WIDE_BAND)),
    cold_start=(Member("smr"),),
    presets={"riemann": {"bands": _BANDS, "n_parts": 2, "order": 2}},
)
