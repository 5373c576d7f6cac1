"""`Decoder` inside scikit-learn and MOABB, on MOABB's fake data set: expect chance."""

from moabb.datasets.fake import FakeDataset
from moabb.evaluations import CrossSessionEvaluation
from moabb.paradigms import LeftRightImagery
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

import inion

dataset = FakeDataset(["left_hand", "right_hand"], n_subjects=1, n_sessions=2, n_runs=1, seed=0)
paradigm = LeftRightImagery()

# An array says nothing of its rate, so the decoder is told.
X, y, _ = paradigm.get_data(dataset)
decoder = inion.Decoder("mi", sfreq=128, ch_names=["C3", "Cz", "C4"])
print("scikit-learn:", cross_val_score(decoder, X, y, cv=3).round(2))

# Epochs carry their own.
evaluation = CrossSessionEvaluation(
    paradigm, datasets=[dataset], return_epochs=True, hdf5_path="moabb-results", overwrite=True
)
results = evaluation.process({"inion": make_pipeline(inion.Decoder("mi"))})
print("MOABB:", results["score"].round(2).tolist())
