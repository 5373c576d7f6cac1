import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from inion import Decoder, InionError, simulate
from inion.evaluation import figures
from inion.evaluation.figures.scalp import project_to_scalp
from inion.serialization.model_file import write_model_file


@given(st.floats(0.1, 50), st.floats(-0.5, 0.5))
def test_fit_power_law_recovers_terms(factor, exponent):
    sizes = [4e5, 6e6, 1e8]
    law = figures.fit_power_law(sizes, [factor * size**exponent for size in sizes])
    assert law[:2] == pytest.approx((factor, exponent), abs=1e-6)


def test_scaling_law_with_one_size_raises():
    with pytest.raises(InionError, match="two sizes"):
        figures.scaling_law([1], {"Accuracy": [0.5]})


def test_scalp_projection_orientation():
    expected = [[0, 0], [0, 1], [-1, 0], [0, -1]]
    assert project_to_scalp(["Cz", "Fpz", "T7", "Oz"]) == pytest.approx(
        np.array(expected), abs=0.15
    )


def test_similar_channels_are_connected(tmp_path):
    table = np.array([[1, 0, 0], [0, 0, 1], [0.9, 0.1, 0], [0, 1, 0.2]], np.float32)
    channel_indices = {"C3": 0, "Cz": 1, "C4": 2, "Oz": 3}
    write_model_file(
        tmp_path / "e",
        "encoder",
        {"channel_indices": channel_indices, "weights": {"channels": table}},
    )
    weak, strong = figures.channel_similarity(tmp_path / "e").axes[0].collections
    assert np.allclose(strong.get_segments(), [project_to_scalp(["C3", "C4"])])
    assert len(weak.get_segments()) == 2


def test_imagery_spatial_pattern_is_lateralised(tmp_path):
    recording = simulate("mi", n_blocks=4, signal=2, sfreq=128, ch_names=["C3", "Cz", "C4"])
    decoder = Decoder("mi", "riemann").fit(recording)
    figure = figures.spatial_patterns(decoder, recording)
    left = next(ax for ax in figure.axes if ax.get_title() == "left")
    pattern = dict(zip(decoder.model_.task.ch_names, left.collections[0].get_array(), strict=True))
    assert pattern["C3"] > 0.2 > -0.2 > pattern["C4"]
    figures.save(figure, tmp_path / "f.png")
    assert (tmp_path / "f.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(InionError, match="no attention"):
        figures.attention(decoder, recording)


def test_features_of_distinct_classes_are_separated():
    recording = simulate("state", signal=3, sfreq=128)
    figure = figures.features(Decoder("state").fit(recording), recording)
    first, second = (collection.get_offsets() for collection in figure.axes[0].collections)
    assert np.linalg.norm(first.mean(axis=0) - second.mean(axis=0)) > 2 * first.std(axis=0).max()
