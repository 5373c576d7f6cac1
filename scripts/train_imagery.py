"""Make the shipped model of left against right imagery.

    python scripts/train_imagery.py FOLDER

FOLDER holds S001 to S060 of the EEG Motor Movement/Imagery Dataset (Schalk et al. 2004, PhysioNet,
ODC-By), each with the runs 4, 8 and 12. No later person is read, so those can test the model.
The leak check knows these people by the fingerprints in the shipped encoder, which saw them too.

The cue of those recordings appears at the left or the right of a screen, and the eyes follow it.
The model therefore has no electrode at the forehead, the temples or the occiput, and nothing
under 8 Hz.
"""

import sys
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

import inion
from inion.estimators.training_set import TrainingSet, build_training_set
from inion.methods.features.covariance import apply_band_pass, compute_band_covariances
from inion.methods.linalg import compute_class_means, compute_trace
from inion.methods.riemannian.recentring import compute_balanced_weights
from inion.methods.riemannian.smr import BUILTIN_IMAGERY_PATH, ImageryPopulation, SensorimotorRhythm
from inion.paradigms.task import Task
from inion.serialization.model_file import write_model_file

PEOPLE, RUNS = range(1, 61), (4, 8, 12)
ELECTRODES = (*(row + at for row in ("F", "FC", "C", "CP", "P") for at in "531z246"), "T7", "T8")
BANDS = tuple(pairwise((8.0, 10.0, 12.0, 15.0, 19.0, 24.0, 32.0)))
CREDIT = (
    "People 1-60 of the EEG Motor Movement/Imagery Dataset: Schalk, McFarland, Hinterberger, "
    "Birbaumer and Wolpaw (2004), on PhysioNet. Open Data Commons Attribution License 1.0."
)


def read_person(folder: Path, person: int) -> tuple[Task, TrainingSet]:
    paths = [folder / f"S{person:03}" / f"S{person:03}R{run:02}.edf" for run in RUNS]
    recordings, task, _ = inion.Decoder("mi", "riemann").plan(paths, labels=["T1", "T2"])
    task = replace(task, ch_names=ELECTRODES)
    return task, build_training_set(recordings, task, ("T1", "T2"), include_post_window=False)


def compute_class_covariances(task: Task, trials: TrainingSet) -> np.ndarray:
    """From 10 Hz up, where the occipital alpha rhythm is weak. Every band weighs the same."""
    matrices = compute_band_covariances(
        apply_band_pass(trials.X, task, BANDS[1:], order=2), 1, 0, 0.0
    )
    broad = (matrices / compute_trace(matrices.mean(axis=0))).sum(axis=1)
    return compute_class_means(broad / compute_trace(broad), trials.y, 2)


def compute_contrast_profile(
    task: Task, trials: TrainingSet, population: ImageryPopulation
) -> np.ndarray:
    """How much of the population's contrast this person shows, in each half and band."""
    method = SensorimotorRhythm(task)
    method.initialise_from_population(population)
    effect = (
        compute_balanced_weights(trials.y)
        * (2 * trials.y - 1)
        @ method.fit_reference_and_extract(trials.X)
    )
    usual = method.population_effect_.reshape(2, len(BANDS), -1)
    return (effect.reshape(usual.shape) * usual).sum(axis=-1) / (usual**2).sum(axis=-1)


if __name__ == "__main__":
    people = [read_person(Path(sys.argv[1]), person) for person in PEOPLE]
    covariances = np.array([compute_class_covariances(*each) for each in people], np.float32)
    flat = ImageryPopulation(ELECTRODES, covariances.astype(float), BANDS, np.ones((2, len(BANDS))))
    content = {
        "credit": CREDIT,
        "electrodes": ELECTRODES,
        "class_covariances": covariances,
        "bands": BANDS,
        "profile": np.mean([compute_contrast_profile(*each, flat) for each in people], axis=0),
    }
    write_model_file(BUILTIN_IMAGERY_PATH, "population", content)
    print(f"Wrote {BUILTIN_IMAGERY_PATH}, with the profile\n{content['profile'].round(2)}")
