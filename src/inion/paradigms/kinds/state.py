"""A sustained mental state, such as rest against mental arithmetic."""

from inion.paradigms.paradigm import Member, Paradigm

PARADIGM = Paradigm(
    "state",
    tmin=0.0,
    window=4.0,
    tiled=True,
    members=(Member("riemann", settings={"shrinkage": 2e-4}),),
    presets={"riemann": {"C": 3.0, "symmetric": True}},
)
