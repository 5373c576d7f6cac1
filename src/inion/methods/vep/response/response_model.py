"""The response model: SSVEP and c-VEP templates from one trial per class, or from none.

All classes are one visual system's responses to known luminance sequences, so they share a
Gaussian prior. Templates are its posterior mean after noise whitening, and a score is the
log-likelihood ratio of a class against no response.
"""

import copy
from contextlib import suppress
from functools import cached_property
from typing import Self

import numpy as np

from inion.core.errors import ParameterError, TooFewTrialsError
from inion.core.parallel import limit_blas_threads
from inion.core.recording import Array, Indices
from inion.methods.base import Method, OnlineTrial
from inion.methods.features.spatial_filters import select_posterior_channels
from inion.methods.linalg import compute_class_means
from inion.methods.stored import Stored
from inion.methods.validation.temperature import OutOfFoldScores, TemperatureScaler
from inion.methods.vep.response import estimation, population
from inion.methods.vep.response.adaptation_config import AdaptationConfig, LabelSearchConfig
from inion.methods.vep.response.estimation import invert_whitening, stack_lags
from inion.methods.vep.response.history import (
    SessionStatistics,
    TrialHistory,
    build_scheduled_scaler,
    compute_labelling_weights,
    estimate_session_shift,
    estimate_variance_inflation,
)
from inion.methods.vep.response.label_search import LabelSearch
from inion.methods.vep.response.prior import (
    ResponsePrior,
    add_population_prior,
    build_phase_invariant_prior,
    build_shared_prior,
    make_relaxed_prior,
)
from inion.methods.vep.response.regression import ClassSums
from inion.methods.vep.response.scoring import ResponseScorer, compute_class_bases
from inion.methods.vep.response.steady_state import (
    build_phase_shifted_templates,
    compute_harmonic_coherence,
    find_response_end,
)
from inion.methods.vep.response.stimulus_search import infer_missing_stimulus_fields
from inion.paradigms import Paradigm
from inion.paradigms.responses import CodeModulatedResponse, VisualResponse
from inion.paradigms.stimuli import Stimulus
from inion.paradigms.task import Task
from inion.preprocessing.filters import normalise_power

_MIN_SUMMARY_PROBABILITY = 0.98  # of the best labelling, for `drop_trials` to treat it as certain


class ResponseModel(ResponseScorer):
    """Bayesian linear model from the stimulus luminance to the EEG, for SSVEP and c-VEP.

    Parameters
    ----------
    task : Task
    pretrained : Method, optional
        A `response` or `auto` model fitted on other subjects, with the same stimuli.
    """

    needs_stimuli = True
    min_trials = 0
    learns_idle = False
    stops_early = True
    fits_variable_length = True
    uses_post_window = True
    is_thread_safe = True
    default_inverse_temperature = 0.8
    temperature_penalty = 20.0  # the scores are approximately log-likelihoods already

    stimuli_ = Stored[tuple[Stimulus, ...]]("stimuli")
    uses_relaxed_prior_ = Stored[bool | None]("loose_prior", None)  # chosen by evidence
    subject_summaries_ = Stored[tuple[dict[str, np.ndarray], ...]]("population", ())
    population_sources_ = Stored[Array | None]("population_sources", None)
    history_ = Stored("history", TrialHistory())
    adaptation = Stored("adaptation", AdaptationConfig())
    label_search = Stored("label_search", LabelSearchConfig())

    def __init__(self, task: Task, pretrained: object = None) -> None:
        self.task = task
        self.pretrained = pretrained
        self._population_prior_cache: dict[tuple[Stimulus, ...], ResponsePrior] = {}

    @classmethod
    def supports_paradigm(cls, paradigm: Paradigm) -> bool:
        return isinstance(paradigm.response, VisualResponse)

    def decompose_trials(self, X: Array, y: Indices) -> tuple[Array, Array]:
        """Return the whitened templates (zero for the idle class) and each trial's residual."""
        templates = np.pad(self.templates_, ((0, int(self.task.idle)), (0, 0), (0, 0)))
        whitened = self._whiten_and_normalise(X[..., : self._n_template_times])
        return templates, whitened - templates[y]

    def phase_free(self) -> Self | None:
        """Return a model that marginalises the steady-state templates over phase, if possible."""
        if not len(self.hypothesis_log_weights_) or self._is_code_modulated:
            return None
        model, n_times = copy.copy(self), self.task.n_times - self.ar_order
        templates = self.templates_[: self.task.n_commands]
        t = self._get_times(self._n_template_times)
        shifted = build_phase_shifted_templates(templates, self.stimuli_, t, n_times)
        model._set_templates(np.concatenate(shifted), np.full(len(shifted), -np.log(len(shifted))))
        # The copy only scores, and exported graphs store it, so it must hold no trial data.
        model.class_bases_, model.history_, model.subject_summaries_ = None, TrialHistory(), ()
        return model

    # Calibration

    def learn_and_validate(self, X: Array, y: Indices, people: Indices) -> OutOfFoldScores:
        self.fit_full_trials(X, y, people)
        return self.validate(X[..., : self._n_template_times], y, people)

    @limit_blas_threads()
    def fit_full_trials(self, X: Array, y: Indices, subject_ids: Indices) -> Self:
        """Fit on the whole stimulus duration, and store each subject's summary for transfer."""
        is_command = y < self.task.n_commands
        if not is_command.any():
            raise TooFewTrialsError(
                "Too few trials: the response model needs at least one labelled stimulus trial, "
                "but got none. Record a block, or call start(), which needs no calibration."
            )
        X, y, subject_ids = X[is_command], y[is_command], subject_ids[is_command]
        self._reset_state(None)
        X = X[..., : self._find_stimulus_end(X, y)]
        self._reset_state(X)
        self.learn(X, y, subject_ids)
        subject_masks, summaries = (
            [subject_ids == subject for subject in np.unique(subject_ids)],
            [],
        )
        for mask in subject_masks:
            model = copy.copy(self)
            if len(subject_masks) > 1:
                model._fit_calibration(X[mask], y[mask], self._build_priors(X.shape[-1]))
            summaries.append(population.summarise_subject(model.templates_, X[mask]))
        self.subject_summaries_ = tuple(summaries)
        return self

    def learn(self, X: Array, y: Indices, people: Indices) -> None:
        self.stimuli_, n_times = self.task.stimuli, X.shape[-1]
        if not all(
            stimulus.is_phase_locked and stimulus.refresh_rate for stimulus in self.stimuli_
        ):
            counts = np.bincount(y, minlength=len(self.stimuli_))
            means = self._compute_phase_invariant_means(X, y)
            self.stimuli_ = infer_missing_stimulus_fields(
                self.stimuli_, means, counts, self._get_times(n_times)
            )
        priors = self._build_priors(n_times)
        if self.uses_relaxed_prior_ is None:
            self._fit_calibration(X, y, priors)
            self.uses_relaxed_prior_ = self._prior is not priors[0]
        else:  # a validation fold reuses the prior chosen on all trials
            self._fit_calibration(X, y, [priors[self.uses_relaxed_prior_]])

    def _fit_calibration(self, X: Array, y: Indices, priors: list[ResponsePrior]) -> None:
        """Fit the spatial filters and templates under the prior of highest evidence."""
        X = estimation.normalise_trials(X, self.task)
        self.spatial_filters_ = estimation.reduce_channels(X, y, priors[0], self.task)
        session = SessionStatistics.from_trials(
            self.spatial_filters_ @ X, y, self.task.n_commands, self.ar_order
        )
        self._refit_templates(TrialHistory((session,)), priors)

    def _find_stimulus_end(self, X: Array, y: Indices) -> int:
        """Return the trial length in samples up to the response's end; trials may outlast it."""
        task, n_times = self.task, X.shape[-1]
        if n_times <= task.n_times + round(task.sfreq / 4):
            return n_times
        if self._is_code_modulated:  # extrapolate the templates fitted within the window
            self._fit_calibration(X[..., : task.n_times], y, self._build_priors(n_times))
            means = compute_class_means(estimation.normalise_trials(X, task), y, task.n_commands)
            agreement = (self.whiten_components(means)[:, :2] * self.templates_[:, :2]).sum(
                axis=(0, 1)
            )
            # Within the window the templates contain the trials' noise, so use the expected value.
            n_fitted, templates = task.n_times - self.ar_order, self.templates_[np.unique(y), :2]
            agreement[:n_fitted] = (templates[..., n_fitted:] ** 2).sum(axis=(0, 1)).mean()
        else:
            means = self._compute_phase_invariant_means(X, y)[:, :2]
            agreement = compute_harmonic_coherence(means, task.stimuli, self._get_times(n_times))
        return self.ar_order + find_response_end(
            agreement, task.n_times - self.ar_order, task.sfreq
        )

    def _compute_phase_invariant_means(self, X: Array, y: Indices) -> Array:
        """Return class means of the three leading components, estimated without the phases."""
        prior = build_phase_invariant_prior(self.task.stimuli, *self._get_prior_range(X.shape[-1]))
        self._fit_calibration(X, y, [prior])
        return compute_class_means(self._whiten_and_normalise(X)[:, :3], y, self.task.n_commands)

    # Online adaptation

    @limit_blas_threads()
    def start(self) -> Self:
        task = self.task
        if not all(stimulus.is_phase_locked for stimulus in task.stimuli):
            raise ParameterError(
                "The response model can start without calibration only if `stimuli` gives the "
                'phase of every stimulus. Add the phases, or use `method="auto"`.',
                parameter="stimuli",
            )
        self._reset_state(np.zeros((0, len(task.ch_names), task.n_times)))
        self.spatial_filters_ = select_posterior_channels(task.ch_names, estimation.MAX_CHANNELS)
        self.whitening_, self.whitened_rms_ = np.zeros((0, 0)), 1.0
        self._set_templates(np.zeros((0, 0, task.n_times - self.ar_order)), np.zeros(0))
        self.class_bases_ = compute_class_bases(
            ResponsePrior(*(part[:, self.n_skipped :] for part in self._prior))
        )
        self.scaler_ = build_scheduled_scaler(task, self.adaptation)
        return self

    def adapted(self, trial: OnlineTrial) -> Self:
        probabilities, history = trial.probabilities[: self.task.n_commands], self.history_
        if probabilities.sum() < self.adaptation.min_command_probability:
            # An idle trial is counted but not buffered, so that `age` in `corrected` stays valid.
            model = copy.copy(self)
            model.history_ = history._replace(n_unlabelled_trials=history.n_unlabelled_trials + 1)
            return model
        X = self.spatial_filters_ @ estimation.normalise_trials(trial.X, self.task)
        return self._update_from_history(history.add_trial(X, probabilities, self.adaptation))

    def drop_trials(self) -> Self:
        """Replace the buffered trials by statistics that follow from the templates and the noise.

        While their labels are still uncertain they are discarded, and the label search restarts.
        """
        history, result = self.history_, copy.copy(self)
        if not history.unlabelled_trials:
            return self
        is_zero_calibration = not self.scaler_.is_fitted
        is_refitted = (
            history.sessions or len(history.unlabelled_trials) >= self.adaptation.min_refit_trials
        )
        is_certain = np.exp(self.hypothesis_log_weights_).max(initial=0) >= _MIN_SUMMARY_PROBABILITY
        is_labelled = all(trial.allowed_classes.sum() == 1 for trial in history.unlabelled_trials)
        if (is_zero_calibration or is_refitted) and (is_certain or is_labelled):
            means = invert_whitening(self.templates_[: self.task.n_commands], self.whitening_)
            result.history_ = history.summarize_trials(means, self.ar_order, self.adaptation)
        else:
            result.history_ = history._replace(unlabelled_trials=(), labellings=())
        return result

    def add_labeled_trials(self, trials: list[Array], y: Indices) -> Self:
        """Return a copy with `trials` buffered under labels that the label search cannot change."""
        history, one_hot = self.history_, np.eye(self.task.n_commands)
        for X, label in zip(trials, y, strict=True):
            if label < self.task.n_commands:
                X = self.spatial_filters_ @ estimation.normalise_trials(X, self.task)
                history = history.add_trial(X, one_hot[label], self.adaptation, is_labeled=True)
        if not history.unlabelled_trials:
            return self
        labels = tuple(int(trial.soft_label.argmax()) for trial in history.unlabelled_trials)
        return self._update_from_history(history.apply_labellings([labels]))

    def corrected(self, age: int) -> Self:
        return self._update_from_history(self.history_.exclude_decision(age))

    @limit_blas_threads()
    def refreshed(self, X: Array, y: Indices, people: Indices) -> Self:
        """Return a copy with a new session. Earlier data is aligned to it and weighted by fit."""
        is_command = y < self.task.n_commands
        if not is_command.any():
            return self
        X, y, delay, weight = X[is_command, :, : self._n_template_times], y[is_command], 0.0, 0.0
        if len(self.hypothesis_log_weights_):
            delay, weight = estimate_session_shift(
                self._whiten_and_normalise(X), self.templates_[y], self.task.sfreq
            )
        session = SessionStatistics.from_trials(
            self.spatial_filters_ @ estimation.normalise_trials(X, self.task),
            y,
            len(self.stimuli_),
            self.ar_order,
        )
        return self._update_from_history(self.history_.add_session(session, delay, weight))

    def _update_from_history(self, history: TrialHistory) -> Self:
        """Return a copy that holds `history`, refitted if it has enough data."""
        model, is_zero_calibration = (
            copy.copy(self),
            not self.scaler_.is_fitted and not history.sessions,
        )
        with limit_blas_threads():
            if is_zero_calibration and history.unlabelled_trials:
                model._relabel_online_trials(history)
            elif (
                history.sessions
                or len(history.unlabelled_trials) >= self.adaptation.min_refit_trials
            ):
                model._refit_templates(history, [self._prior])
                model.class_bases_ = None
            else:
                model.history_ = history
            if len(model.hypothesis_log_weights_):
                model._matched_filters  # noqa: B018 (built here, outside the decision latency)
                if not self.scaler_.is_fitted:
                    model.scaler_ = model._build_warm_up_scaler()
        return model

    def _relabel_online_trials(self, history: TrialHistory) -> None:
        """Advance the label search, and fit templates for each labelling that remains probable."""
        scatter, prior = history.compute_scatter(self.ar_order, self.adaptation), self._prior
        whitened = estimation.whiten_trials(
            [trial.X for trial in history.unlabelled_trials], scatter, self.ar_order
        )
        allowed = np.array([trial.allowed_classes for trial in history.unlabelled_trials])
        search = LabelSearch(whitened, prior.shared, allowed, self.label_search)
        beam = search.advance_beam(history.labellings, history.n_unlabelled_trials, self.task.sfreq)
        self._refit_templates(history.apply_labellings(beam), [prior])
        weights, fallback_probability = compute_labelling_weights(
            list(map(search.get_log_evidence, beam)),
            len(history.unlabelled_trials),
            self.adaptation,
        )
        templates, one_hot = [self.templates_], np.eye(self.task.n_commands)
        if alternatives := beam[1 : len(weights)]:
            whitened = self._whiten_online_trials()
            sums = (
                ClassSums.from_trials(whitened, one_hot[list(labels)]) for labels in alternatives
            )
            templates += [
                estimation.fit_templates(prior, class_sums, self._get_times(self._n_template_times))
                for class_sums in sums
            ]
        self._set_templates(np.concatenate(templates), np.log(weights))
        self.class_bases_ = self.class_bases_ if fallback_probability else None

    def _build_warm_up_scaler(self) -> TemperatureScaler:
        history = self.history_
        whitened = [normalise_power(x) * self.whitened_rms_ for x in self._whiten_online_trials()]
        labels = [int(trial.soft_label.argmax()) for trial in history.unlabelled_trials]
        variance_inflation = estimate_variance_inflation(
            whitened, labels, self.templates_[: self.task.n_commands]
        )
        return build_scheduled_scaler(self.task, self.adaptation, history, variance_inflation)

    def _whiten_online_trials(self) -> list[Array]:
        return [
            self.whitening_ @ stack_lags(trial.X, self.ar_order)
            for trial in self.history_.unlabelled_trials
        ]

    # Shared by calibration and adaptation

    def _refit_templates(self, history: TrialHistory, priors: list[ResponsePrior]) -> None:
        """Fit the whitening and templates under each prior, and keep the best by evidence."""
        trials, class_weights = history.collect_weighted_trials(self.adaptation)
        sums = estimation.compute_lagged_sums(trials, class_weights, self.ar_order)
        scatter = history.compute_scatter(self.ar_order, self.adaptation)
        t = self._get_times(priors[0].shared.shape[1] + self.ar_order)
        fits = [estimation.fit_response(prior, sums, scatter, t, self.ar_order) for prior in priors]
        # With few trials per class, the relaxed prior also gains evidence by fitting alpha bursts.
        repeats = np.mean([count[0] for count in sums.counts if len(count)] or [1])
        best = -int(fits[-1].log_evidence > (1 + 0.3 * repeats**-1.5) * fits[0].log_evidence)
        self.whitening_, self.whitened_rms_ = fits[best].whitening, fits[best].rms
        self._prior, self.history_ = priors[best], history
        self._set_templates(fits[best].templates, np.zeros(1))

    def _reset_state(self, X: Array | None) -> None:
        """Discard the fitted state. With `X`, map the `pretrained` sources to its samples."""
        self.stimuli_, self.population_sources_, self.class_bases_ = self.task.stimuli, None, None
        self._population_prior_cache = {}  # shared by the validation folds
        self.history_, self.uses_relaxed_prior_ = TrialHistory(), None
        presets = self.task.paradigm.presets.get("response", {})
        self.noise_prior = presets.get("noise_prior", self.noise_prior)
        with suppress(AttributeError):  # the cached properties may not be computed yet
            del self._prior
        with suppress(AttributeError):
            del self._canonical_scorer
        if self.pretrained is None or X is None:
            return
        pretrained_model = (
            self.pretrained.find(ResponseModel) if isinstance(self.pretrained, Method) else None
        )
        if not (
            pretrained_model
            and pretrained_model.subject_summaries_
            and set(self.task.stimuli) & set(pretrained_model.task.stimuli)
        ):
            raise ParameterError(
                "`pretrained` holds no response model of these stimuli. Fit one on other subjects, "
                'with the same stimulus table and `method="response"` or `method="auto"`.',
                parameter="pretrained",
            )
        sources = population.collect_other_subject_sources(
            pretrained_model.subject_summaries_, X, pretrained_model.task.n_commands
        )
        sources = population.map_sources_to_task(
            sources,
            pretrained_model.task,
            pretrained_model.ar_order,
            self.task,
            self._get_times(X.shape[-1]),
        )
        self.population_sources_ = sources.astype("f4") if sources.any() else None

    @cached_property
    def _prior(self) -> ResponsePrior:
        return self._build_priors(self._n_template_times)[bool(self.uses_relaxed_prior_)]

    def _build_priors(self, n_times: int) -> list[ResponsePrior]:
        """Build the shared edge-response prior and, for SSVEP, its relaxed variant."""
        shared = build_shared_prior(self.stimuli_, *self._get_prior_range(n_times))
        if self.population_sources_ is not None:
            cache = self._population_prior_cache
            if self.stimuli_ not in cache:
                cache[self.stimuli_] = add_population_prior(
                    shared, self.population_sources_, self._get_times(n_times)
                )
            shared = cache[self.stimuli_]
        return [shared] if self._is_code_modulated else [shared, make_relaxed_prior(shared)]

    @property
    def _is_code_modulated(self) -> bool:
        return isinstance(self.task.paradigm.response, CodeModulatedResponse)

    def _get_prior_range(self, n_times: int) -> tuple[float, int, int]:
        return self.task.sfreq, self.task.first + self.ar_order, self.task.first + n_times
