import numpy as np
import pytest
import torch
from simulated import FOUR_KEYS, LAYOUT, simulate_ssvep_arrays

import inion
from inion.nn.architectures import aetf, convnets


def fit_decoder(data, method="aetf", pretrained=None, seed=0, **settings):
    decoder = inion.Decoder(
        method=method,
        window=0.25,
        stimuli=FOUR_KEYS,
        pretrained=pretrained,
        random_state=seed,
        settings={"steps": 3} | settings,
    )
    return decoder.fit(*data, **LAYOUT) if isinstance(data, tuple) else decoder.fit(data)


def simulate_subjects():
    return [
        inion.simulate(n_blocks=3, person=subject_id, stimuli=FOUR_KEYS) for subject_id in (1, 2)
    ]


@pytest.mark.parametrize(
    ("shape", "size", "count"),
    [
        ((8, 50, 12), aetf.AETFSize(), 143_928),
        ((8, 125, 12), aetf.AETFSize(), 230_328),
        ((9, 50, 40), aetf.AETFSize(18, 8, 144), 540_948),
    ],
)
def test_aetf_parameter_count_matches_paper(shape, size, count):
    assert sum(p.numel() for p in aetf.AETFModule(*shape, 250, size, 0.1).parameters()) == count


@pytest.mark.parametrize("n_times", [20, 200])
def test_shared_kernels_match_conv2d(n_times):
    layer, signals = aetf.SharedKernels(3, 125), torch.randn(2, 4, n_times)
    expected = torch.conv2d(signals[:, None], layer.weight[:, None, None], padding="same")
    torch.testing.assert_close(layer(signals), expected.permute(0, 3, 1, 2))


@pytest.mark.parametrize("name", convnets.SIZES)
@pytest.mark.parametrize("short", [False, True])
@pytest.mark.parametrize("n_times", [5, 50, 400])
def test_convnets_accept_any_window_length(name, short, n_times):
    network = getattr(convnets, f"build_{name}")(
        3, n_times, 4, 128, 0.1, convnets.SIZES[name][short]
    )
    assert network(torch.randn(2, 3, n_times)).shape == (2, 4)


@pytest.mark.parametrize("settings", [{}, {"n_layers": 0}, {"student": True}])
def test_aetf_learns_from_one_block(settings):
    decoder = fit_decoder(simulate_ssvep_arrays(n_blocks=1, signal=2), **settings)
    assert decoder.score(*simulate_ssvep_arrays(seed=1, signal=2)) > 0.8
    layers = decoder.model_.method.network.layers
    assert len(layers) == settings.get("n_layers", 1 if settings else 2)


def test_convnet_exceeds_chance():
    decoder = fit_decoder(simulate_ssvep_arrays(signal=2), "shallow", steps=60)
    assert decoder.score(*simulate_ssvep_arrays(seed=1, signal=2)) > 0.7


def test_fit_is_determined_by_random_state():
    X = simulate_ssvep_arrays(seed=1)[0]
    a, b, c = (
        fit_decoder(simulate_ssvep_arrays(), seed=seed).predict_proba(X) for seed in (0, 0, 1)
    )
    assert np.array_equal(a, b)
    assert not np.array_equal(a, c)


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_stage_two_is_initialised_from_stage_one(recipe, tmp_path):
    stage_one = fit_decoder(simulate_subjects(), recipe=recipe, steps=2, seed=1)
    stage_one.save(tmp_path / "one.inion")
    stage_two = fit_decoder(
        simulate_ssvep_arrays(), pretrained=tmp_path / "one.inion", recipe=recipe, steps=0
    )
    one, two = (
        stage.model_.method.weights_["frequency.weight"] for stage in (stage_one, stage_two)
    )
    np.testing.assert_array_equal(one, two)


def test_pretrained_with_different_size_raises():
    with pytest.raises(inion.InionError, match="same options"):
        fit_decoder(
            simulate_ssvep_arrays(),
            pretrained=fit_decoder(simulate_subjects(), n_layers=0, steps=0),
        )


def test_published_bgmix_requires_two_trials():
    with pytest.raises(inion.InionError, match="at least 2"):
        fit_decoder(simulate_ssvep_arrays(n_blocks=1), recipe="paper")


def test_auto_trains_network_with_budget():
    decoder = inion.Decoder(stimuli=FOUR_KEYS, window=0.25, settings={"budget": 0.3})
    assert "aetf" in decoder.fit(*simulate_ssvep_arrays(), **LAYOUT).summary()


def test_response_model_is_accepted_as_pretrained():
    population = inion.Decoder(method="response", window=0.25, stimuli=FOUR_KEYS)
    decoder = fit_decoder(
        simulate_ssvep_arrays(signal=2), pretrained=population.fit(simulate_subjects())
    )
    assert decoder.score(*simulate_ssvep_arrays(seed=1, signal=2)) > 0.8
