"""Linear classifiers on filter-bank features, which validation folds share if unsupervised."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from inion.core.parallel import limit_blas_threads
from inion.core.recording import Array, Indices
from inion.methods.base import Method
from inion.methods.features.covariance import (
    Bands,
    apply_band_pass,
    compute_decimation,
    select_usable_bands,
)
from inion.methods.stored import Stored
from inion.methods.validation.temperature import OutOfFoldScores
from inion.preprocessing.filters import Tensor, get_namespace

Mask = NDArray[np.bool_]

_ABSENT_CLASS_LOGIT = -20.0  # for a class without trials


def fit_logistic(features: Array, y: Indices, n_classes: int, C: float) -> tuple[Array, Array]:
    """Fit class-balanced logistic regression; return weights `(n_features, n_classes)`, intercepts.

    Features are scaled to unit total variance, so the L2 penalty `1 / C` is scale-invariant.
    """
    from sklearn.linear_model import LogisticRegression  # imported lazily, for start-up time

    weights = np.zeros((features.shape[1], n_classes))
    intercepts = np.full(n_classes, _ABSENT_CLASS_LOGIT)
    classes, mean = np.unique(y), features.mean(axis=0)
    intercepts[classes] = 0
    if len(classes) < 2:
        return weights, intercepts
    scale = np.sqrt(features.var(axis=0).sum()) + 1e-30
    model = LogisticRegression(C=C, class_weight="balanced", max_iter=300)
    with limit_blas_threads():
        model.fit((features - mean) / scale, y)
    signs = np.array([-0.5, 0.5]) if len(classes) == 2 else 1.0
    weights[:, classes] = model.coef_.T * signs / scale
    intercepts[classes] = model.intercept_ * signs - mean @ weights[:, classes]
    return weights, intercepts


class LinearFeatureMethod(Method):
    """Spatial filters, a filter bank, feature extraction and a linear classifier."""

    spatial_filters_ = Stored[Array]("spatial_filters")
    bands_ = Stored[Bands]("bands")
    filter_order_ = Stored[int]("filter_order")
    decimation_ = Stored[int]("decimation")
    weights_ = Stored[Array]("coefficients")
    intercepts_ = Stored[Array]("intercepts")

    def set_bands(self, bands: Bands, order: int) -> None:
        self.bands_, self.filter_order_ = select_usable_bands(self.task, bands), order
        self.decimation_ = compute_decimation(self.task, self.bands_)

    def apply_filters(self, X: Tensor) -> Tensor:
        """Filter `X` to `(n_trials, n_bands, n_components, n_decimated)`."""
        X = get_namespace(X).asarray(self.spatial_filters_) @ X
        return apply_band_pass(X, self.task, self.bands_, self.filter_order_, self.decimation_)

    def fit_features(self, X: Array) -> Array:
        """Fit the unsupervised state of `extract_features`, and return the features of `X`."""
        raise NotImplementedError

    def extract_features(self, X: Tensor) -> Tensor:
        raise NotImplementedError

    def fit_classifier(self, features: Array, y: Indices) -> None:
        raise NotImplementedError

    def score_features(self, features: Tensor) -> Tensor:
        xp = get_namespace(features)
        flat = xp.reshape(features, (-1, len(self.weights_)))
        return flat @ xp.asarray(self.weights_) + xp.asarray(self.intercepts_)

    def make_fold_extractor(self, X: Array, y: Indices) -> Callable[[Mask], Array]:
        """Return a function from a training mask to the features of all trials.

        Only the labels within the mask may affect the features.
        """
        features = self.fit_features(X)
        return lambda train_mask: features

    def learn_and_validate(self, X: Array, y: Indices, people: Indices) -> OutOfFoldScores:
        extract_fold_features = self.make_fold_extractor(X[..., : self.task.n_times], y)
        folds, fold_scores = self.folds(y, people), []
        for validation_mask in folds:
            features = extract_fold_features(~validation_mask)
            self.fit_classifier(features[~validation_mask], y[~validation_mask])
            fold_scores.append(self.score_features(features[validation_mask])[None])
        self.fit_classifier(extract_fold_features(np.ones(len(y), bool)), y)
        return OutOfFoldScores.from_folds(
            [np.flatnonzero(validation_mask) for validation_mask in folds], fold_scores, y
        )

    def scores(self, X: Tensor) -> Tensor:
        return self.score_features(self.extract_features(X))
