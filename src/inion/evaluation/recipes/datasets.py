"""The registry of the papers' data sets, each with its evaluation protocol."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from math import pi
from pathlib import Path
from typing import Any

from inion.core.errors import ParameterError
from inion.core.recording import Recording
from inion.evaluation.recipes import dataset_readers
from inion.io.discovery.sources import find_sources
from inion.io.files.paths import expand_home
from inion.paradigms.stimuli import Stimulus


@dataclass(frozen=True)
class Dataset:
    source: str | Callable[[Path], list[Recording]]  # a MOABB name, or a directory reader
    protocol: Mapping[str, Any] = field(default_factory=dict)  # options of `evaluate`
    probe_settings: Mapping[str, Any] = field(default_factory=dict)  # from the EEGPT paper
    subdirectories: tuple[str, ...] = ("",)  # of the training set, and of any fixed test set

    @property
    def has_test_set(self) -> bool:
        return len(self.subdirectories) > 1


def _build_stimuli(rows: list[tuple[float, float | None]]) -> dict[str, Stimulus]:
    """Key the stimuli by frequency, as MOABB labels its trials."""
    return {
        f"{round(frequency, 2):g}": Stimulus(frequency, phase, 60.0) for frequency, phase in rows
    }


def _make_protocol(
    paradigm: str, tmin: float, window: Any, split: str, **options: Any
) -> dict[str, Any]:
    return {"paradigm": paradigm, "tmin": tmin, "window": window, "split": split} | options


_KEYPAD = _build_stimuli(
    [(9.25 + 2 * (k % 3) + 0.5 * (k // 3), k // 3 * pi / 2) for k in range(12)]
)
_SPELLER = _build_stimuli(
    [(8 + k % 8 + 0.2 * (k // 8), (k % 8 + k // 8) * pi / 2) for k in range(40)]
)
_FOUR_TARGETS = _build_stimuli([(hertz, None) for hertz in (5.45, 6.67, 8.57, 12.0)])
_SHORT_WINDOWS = [0.2, 0.3, 0.4, 0.5]
_PROBE = {"head": "probe", "epochs": 100, "patience": None, "batch": 64, "rate": 4e-4}
_IMAGERY = _PROBE | {"high": 38.0, "stride": 64}
_CLINICAL = {"head": "stem", "stride": 64, "patience": None, "rate": 5e-4, "decay": 0.05}
_SLEEP_CHANNELS = "F3,F4,C3,C4,P3,P4,Fpz,Fz,Cz,CPz,Pz,POz,Oz"

DATASETS = {
    "bcic-2a": Dataset(
        "BNCI2014_001",
        _make_protocol("mi", 0, 4, "subject"),
        _IMAGERY | {"filter_channels": dataset_readers.TEN_TWENTY_CHANNELS},
    ),
    "bcic-2b": Dataset(
        "BNCI2014_004",
        _make_protocol("mi", 0, 4, "subject"),
        _IMAGERY | {"filter_channels": "C5,C3,C1,Cz,C2,C4,C6"},
    ),
    "kaggle-ern": Dataset(
        dataset_readers.read_kaggle_ern,
        _make_protocol("erp", -0.7, 2, "subject"),
        _PROBE,
        ("train", "test"),
    ),
    "physio-p300": Dataset(
        dataset_readers.read_physio_p300,
        _make_protocol("erp", -0.1, 2.1, "subject"),
        _PROBE | {"spatial_filter": "gains", "rate": 8e-4},
    ),
    "sleep-edf": Dataset(
        dataset_readers.read_sleep_edf,
        _make_protocol("sleep", 0, 30, "subject", folds=10),
        _PROBE
        | {"head": "context", "epochs": 40, "batch": 32, "high": 30.0}
        | {"filter_channels": _SLEEP_CHANNELS},
    ),
    "tuab": Dataset(
        dataset_readers.read_tuab,
        _make_protocol("state", 0, 10, "subject"),
        _CLINICAL | {"epochs": 50, "batch": 100},
        ("train", "eval"),
    ),
    "tuev": Dataset(
        dataset_readers.read_tuev,
        _make_protocol("state", 0, 5, "subject"),
        _CLINICAL
        | {"epochs": 30, "batch": 500, "stem_kernel": 55, "stem_dropout": 0.5, "smoothing": 0.1},
        ("train", "eval"),
    ),
    "lee-mi": Dataset("Lee2019_MI:48-54", _make_protocol("mi", 0, 4.19, "block", folds=5)),
    "lee-erp": Dataset("Lee2019_ERP:48-54", _make_protocol("erp", 0, 1.19, "block", folds=5)),
    "lee-ssvep": Dataset(
        "Lee2019_SSVEP:48-54",
        _make_protocol("ssvep", 0, 4.19, "block", folds=5, stimuli=_FOUR_TARGETS),
    ),
    "nakanishi": Dataset(
        "Nakanishi2015",
        _make_protocol("ssvep", 0.135, _SHORT_WINDOWS, "block", folds=15, stimuli=_KEYPAD),
    ),
    "benchmark": Dataset(
        "Wang2016",
        _make_protocol("ssvep", 0.14, _SHORT_WINDOWS, "block", folds=6, stimuli=_SPELLER)
        | {"channels": "Pz,PO5,PO3,POz,PO4,PO6,O1,Oz,O2"},
    ),
    # For pre-training only.
    "physionet-mi": Dataset("PhysionetMI"),
    "hgd": Dataset("Schirrmeister2017"),
    "seed": Dataset(dataset_readers.read_seed),
    "m3cv": Dataset(dataset_readers.read_m3cv),
    "lee": Dataset("Lee2019_MI:1-47 Lee2019_ERP:1-47 Lee2019_SSVEP:1-47"),
}


def find_dataset(data: Any) -> Dataset | None:
    """Return the data set of `NAME` or `NAME:DIRECTORY`. An existing path has priority."""
    if not isinstance(data, str) or Path(data).exists():
        return None
    return DATASETS.get(data.partition(":")[0].lower())


def resolve_sources(data: Any, part: int = 0) -> list[Any]:
    """Return sources for `inion.read` or `inion.pretrain`, without downloading them.

    `part` is 0 for the training set and 1 for a fixed test set.
    """
    dataset = find_dataset(data)
    if dataset is None:
        return find_sources(data)
    name, _, directory = data.partition(":")
    if isinstance(dataset.source, str):
        if directory:
            raise ParameterError(
                f"{name} is downloaded by MOABB, and takes no directory. Write only {name}."
            )
        return find_sources([f"moabb:{moabb_name}" for moabb_name in dataset.source.split()])
    if not directory:
        raise ParameterError(f"{name} must be downloaded manually. Write {name}:DIRECTORY.")
    return dataset.source(expand_home(directory) / dataset.subdirectories[part])
