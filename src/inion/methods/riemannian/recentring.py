"""Unsupervised recentring of covariance matrices, which tracks changes of session and montage.

The reference follows the running mean of the online trials. That mean is biased toward the class
that was recently more frequent, so the expected bias is added back to the intercepts.
"""

import copy
from typing import Any, Self

import numpy as np

from inion.core.recording import Array, Indices
from inion.methods.base import OnlineTrial
from inion.methods.features.linear_model import LinearFeatureMethod
from inion.methods.linalg import compute_class_means
from inion.methods.stored import Stored
from inion.methods.validation.temperature import OutOfFoldScores

_PREVIOUS_SESSION_WEIGHT = 4.0  # of the previous reference in `refreshed`, in trials


class RecentringMethod(LinearFeatureMethod):
    """A linear classifier on features relative to a reference covariance that adapts online."""

    ema_window = Stored("ema_window", 60)  # trials
    reference_weight_ = Stored("reference_weight", 36.0)  # effective trial count of the reference
    # Weight of the signal before a trial, relative to the trial
    pre_trial_weight_ = Stored("pre_trial_weight", 0.0)
    # Label shift correction: the gain (no unit) on the expected class bias. It is above 1, as
    # low-confidence predictions understate a run of one class.
    class_bias_correction = Stored("class_bias_correction", 1.3)
    # Leaky integrator: the fraction of the bias that decays per trial. A bias that lasts much
    # longer than its inverse is treated as drift.
    class_bias_decay = Stored("class_bias_decay", 0.03)
    # (n_classes, n_classes): centred mean scores of each true class, as rows
    class_scores_ = Stored[Any]("class_scores", None)
    # (n_classes,): the score bias that recentring has absorbed into the reference
    absorbed_class_bias_ = Stored[Any]("absorbed_class_bias", None)

    def update_reference(self, X: Array, fractions: Array) -> None:
        """Move the reference toward trials `X`. `fractions` `(n_trials,)` sum to at most 1."""
        raise NotImplementedError

    def update_classifier(self, features: Array, y: Indices) -> None:
        """Update the classifier in place with the features of labelled trials."""
        raise NotImplementedError

    def learn_and_validate(self, X: Array, y: Indices, people: Indices) -> OutOfFoldScores:
        out_of_fold = super().learn_and_validate(X, y, people)
        if len(np.unique(out_of_fold.y)) == self.task.n_classes:
            means = compute_class_means(out_of_fold.scores[0], out_of_fold.y, self.task.n_classes)
            self.class_scores_ = means - means.mean(axis=0)
        return out_of_fold

    def adapted(self, trial: OnlineTrial) -> Self:
        model, X, weights = copy.copy(self), [trial.X], [1.0]
        if trial.before is not None and self.pre_trial_weight_:
            context = trial.before[:, -trial.X.shape[1] :]
            n_missing = trial.X.shape[1] - context.shape[1]
            X.append(np.pad(context, ((0, 0), (n_missing, 0)), "symmetric"))
            weights.append(self.pre_trial_weight_)
        model.reference_weight_ = min(self.reference_weight_ + sum(weights), self.ema_window)
        fractions = np.divide(weights, model.reference_weight_)
        model._recentre_and_compensate(np.array(X), fractions, trial.probabilities / sum(weights))
        return model

    def refreshed(self, X: Array, y: Indices, people: Indices) -> Self:
        model, X = copy.copy(self), X[..., : self.task.n_times]
        weight = len(y) + min(self.reference_weight_, _PREVIOUS_SESSION_WEIGHT)
        present = np.isin(np.arange(self.task.n_classes), y)
        class_fractions = present / present.sum() / self.class_bias_correction
        model._recentre_and_compensate(
            X, compute_balanced_weights(y) * len(y) / weight, class_fractions
        )
        model.reference_weight_ = min(weight, self.ema_window)
        model.update_classifier(model.extract_features(X), y)
        model.scaler_ = self.scaler_.drop_validation_estimates()
        return model

    def _recentre_and_compensate(self, X: Array, fractions: Array, class_fractions: Array) -> None:
        """Update the reference, and offset the intercepts by the class bias that it absorbs."""
        self.update_reference(X, fractions)
        if self.class_scores_ is not None:
            absorbed = 0 if self.absorbed_class_bias_ is None else self.absorbed_class_bias_
            expected = self.class_bias_correction * class_fractions @ self.class_scores_
            change = fractions.sum() * (expected - absorbed) - self.class_bias_decay * absorbed
            self.absorbed_class_bias_ = absorbed + change
            self.intercepts_ = self.intercepts_ + change


def compute_balanced_weights(y: Indices) -> Array:
    """Return trial weights that sum to 1, with an equal total for each class in `y`."""
    counts = np.bincount(y)
    return 1 / (counts[y] * np.count_nonzero(counts))
