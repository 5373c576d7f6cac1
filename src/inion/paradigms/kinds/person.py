"""One label per subject, such as patient or control, from a resting-state recording."""

from inion.paradigms.paradigm import Member, Paradigm

PARADIGM = Paradigm(
    "person",
    tmin=0.0,
    window=30.0,
    max_sfreq=128,
    tiled=True,
    by_person=True,
    metric="auroc",
    members=(Member("connectivity"),),
    presets={"riemann": {"C": 3.0}},
)
