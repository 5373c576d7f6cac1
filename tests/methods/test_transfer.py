import logging

import numpy as np
import pytest
from encoders import QUICK_SETTINGS, make_recording, read_content

import inion
from inion.methods.features.spatial_filters import (
    compute_euclidean_alignment,
    fit_discriminant_filters,
)

SHORT_TRAINING = {"epochs": 1, "batch": 8}


@pytest.fixture(scope="module")
def encoders(tmp_path_factory):
    directory, recordings = (
        tmp_path_factory.mktemp("encoders"),
        [make_recording(seed) for seed in range(3)],
    )
    return {
        m: inion.pretrain(recordings, directory / m, m, cache=directory, **QUICK_SETTINGS[m]).path
        for m in QUICK_SETTINGS
    }


@pytest.fixture(autouse=True)
def shorten_head_stage(monkeypatch):
    monkeypatch.setattr("inion.methods.deep.transfer._HEAD_STEPS", 20)


def make_trials(seed=0, names=("C3", "CP4"), sfreq=160, seconds=1.0, n=24):
    """Return trials whose second class has a phase-locked 12 Hz sine on the first channel."""
    X = np.random.default_rng(seed).normal(size=(n, len(names), round(seconds * sfreq)))
    X[1::2, 0] += 3 * np.sin(2 * np.pi * 12 * np.arange(X.shape[-1]) / sfreq)
    return X, np.arange(n) % 2, {"sfreq": sfreq, "ch_names": names}


def fit_decoder(method, pretrained, paradigm="state", data=None, **settings):
    X, y, layout = data or make_trials()
    window = X.shape[-1] / layout["sfreq"]
    decoder = inion.Decoder(
        paradigm,
        method,
        tmin=0,
        window=window,
        pretrained=pretrained,
        settings=SHORT_TRAINING | settings,
    )
    return decoder.fit(X, y, **layout)


def get_encoder_weights(decoder):
    return decoder.model_.method.get_encoder_weights()


@pytest.mark.parametrize("strategy", ["new", "full"])
@pytest.mark.parametrize(
    ("method", "head"),
    [
        *(("eegpt", head) for head in ("channels", "probe", "linear", "pooled", "context", "stem")),
        *(("sjepa", head) for head in ("channels", "pre-local", "post-local", "contextual")),
    ],
)
def test_head_fits_and_round_trips(encoders, tmp_path, method, head, strategy):
    decoder, X = (
        fit_decoder(method, encoders[method], head=head, strategy=strategy),
        make_trials(1)[0],
    )
    decoder.save(tmp_path / "model.inion")
    np.testing.assert_array_equal(
        inion.load(tmp_path / "model.inion").predict_proba(X), decoder.predict_proba(X)
    )
    initial_weights = read_content(encoders[method])["weights"]
    max_change = max(
        np.abs(initial_weights[name] - weight).max()
        for name, weight in get_encoder_weights(decoder).items()
    )
    assert max_change == 0 if strategy == "new" else max_change < 0.05


@pytest.mark.parametrize("method", QUICK_SETTINGS)
@pytest.mark.parametrize("paradigm", ["state", "erp"])
@pytest.mark.parametrize("pretrained", [False, True])
def test_rhythm_is_decoded_at_any_scale(encoders, method, paradigm, pretrained):
    decoder = fit_decoder(
        method, encoders[method] if pretrained else None, paradigm, make_trials(n=60)
    )
    X, y, _ = make_trials(1)
    assert (decoder.predict(X) == y).mean() > 0.9
    np.testing.assert_allclose(
        decoder.predict_proba(1e-6 * X[:3] + 1e-3), decoder.predict_proba(X)[:3], atol=1e-3
    )


@pytest.mark.parametrize("method", QUICK_SETTINGS)
@pytest.mark.parametrize(
    ("names", "sfreq", "seconds"), [(("Cz",), 50, 7.3), (tuple("abcdefghi"), 1000, 0.2)]
)
def test_fit_accepts_any_montage_sfreq_and_window(encoders, method, names, sfreq, seconds):
    data = make_trials(0, names, sfreq, seconds, n=12)
    assert np.isfinite(
        fit_decoder(method, encoders[method], data=data).predict_proba(data[0])
    ).all()


def test_channel_matches_are_logged(encoders, caplog):
    with caplog.at_level(logging.INFO, "inion"):
        fit_decoder("eegpt", encoders["eegpt"], epochs=0)
    assert "1 by name (C3); 1 by position (CP4 as C4)" in caplog.text


@pytest.mark.parametrize("spatial_filter", ["adaptive", "gains", "fixed"])
def test_filter_channels_start_from_nearest_recorded_channel(encoders, spatial_filter):
    decoder = fit_decoder(
        "eegpt",
        encoders["eegpt"],
        filter_channels="c3,C4,CZ",
        spatial_filter=spatial_filter,
        align=False,
        epochs=0,
    )
    assert decoder.model_.method.weights_["front.weight"].tolist() == [[1, 0], [0, 1], [1, 0]]


@pytest.mark.parametrize("method", QUICK_SETTINGS)
def test_fitted_decoder_is_accepted_as_pretrained(method):
    population_decoder = fit_decoder(method, None)
    subject_decoder = fit_decoder(
        method, population_decoder, data=make_trials(2, ("Oz", "Pz", "Fz")), strategy="new"
    )
    np.testing.assert_equal(
        get_encoder_weights(subject_decoder), get_encoder_weights(population_decoder)
    )


def test_scratch_settings_of_pretrained_model_are_accepted():
    settings = {"size": "tiny1", "scratch": "authors", "epochs": 0}
    population = fit_decoder("eegpt", None, **settings)
    adapted = fit_decoder("eegpt", population, **settings)
    np.testing.assert_equal(get_encoder_weights(adapted), get_encoder_weights(population))


@pytest.mark.parametrize(
    ("method", "source", "settings", "message"),
    [
        ("eegpt", "sjepa", {}, "holds sjepa, but the method is eegpt"),
        ("eegpt", "eegpt", {"head": "pre-local"}, "head`? is .* 'auto', 'channels'"),
        ("eegpt", "eegpt", {"filter_channels": "O1"}, "channel of this encoder 'O1'"),
        ("sjepa", "sjepa", {"strategy": "half"}, "strategy`? is .* 'auto', 'new'"),
        ("sjepa", "sjepa", {"n_filters": 0}, "n_filters`? is 0"),
        ("eegpt", "eegpt", {"stem_kernel": 55}, "stem_kernel is 55.* no effect with the channels"),
        ("eegpt", "eegpt", {"head": "probe", "stem_dropout": 0.5}, "stem_dropout .* no effect"),
        ("eegpt", "eegpt", {"head": "stem", "spatial_filter": "fixed"}, "spatial_filter .* no ef"),
        ("eegpt", "eegpt", {"head": "probe", "C": 1.0}, "C is 1.0.* no effect"),
        ("eegpt", "eegpt", {"size": "large"}, "size .* no effect with `pretrained`"),
        ("sjepa", "sjepa", {"scratch": "authors"}, "scratch .* no effect with `pretrained`"),
        ("sjepa", "sjepa", {"n_filters": 8}, "n_filters .* no effect with the channels"),
    ],
)
def test_invalid_or_ineffective_setting_raises(encoders, method, source, settings, message):
    with pytest.raises(inion.InionError, match=message):
        fit_decoder(method, encoders[source], **settings)


@pytest.mark.parametrize("phase_locked", [False, True])
def test_first_filter_selects_discriminative_channel(phase_locked):
    X, y, _ = make_trials(names="abcd")
    (first,) = np.abs(fit_discriminant_filters(X, y, 1, phase_locked))
    assert first[0] > 3 * first[1:].max()


def test_alignment_decorrelates_channels():
    X = np.array([[1, 0.6], [0.6, 1]]) @ make_trials()[0][::2]
    aligned = (compute_euclidean_alignment(X) @ X).transpose(1, 0, 2).reshape(2, -1)
    assert abs(np.corrcoef(aligned)[0, 1]) < 0.3  # from 0.88; shrinkage leaves a little


@pytest.mark.parametrize("settings", [{}, {"epochs": 0}, {"epochs": 30}, {"rate": 0.01}])
def test_training_settings_apply_with_default_head(encoders, monkeypatch, settings):
    calls, (X, y, layout) = [], make_trials()
    monkeypatch.setattr(
        "inion.methods.deep.transfer.TransferMethod._train_stage",
        lambda *args: calls.append(args[-2:]) or 9.0,
    )
    options = {"tmin": 0, "window": 1, "pretrained": encoders["eegpt"], "settings": settings}
    inion.Decoder("state", "eegpt", **options).fit(X, y, **layout)
    expected = settings.get("epochs", 30), settings.get("rate", 1e-3)
    assert calls == ([expected] if any(settings.values()) else [])
