"""Figures of a fitted decoder's features, attention and channel sensitivity."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from inion.core.errors import (
    ParameterError,
    import_optional,
)
from inion.core.recording import Array, Indices
from inion.estimators.decoder import Decoder
from inion.estimators.interpretation import sample_trials
from inion.estimators.subject_labels import read_labelled
from inion.evaluation.figures.scalp import draw_values
from inion.evaluation.figures.style import (
    add_legend,
    apply_style,
    create_panels,
    get_series_style,
    truncate_label,
)
from inion.preprocessing.filters import normalise_power

_MAX_TRIALS = 600
_MAX_ATTENTION_TRIALS = 64
_GAIN_STD = 0.1


@apply_style
def features(decoder: Decoder, data: Any) -> Figure:
    """Plot a t-SNE of the inputs of a network's last layer, or of a classical method's scores.

    Parameters
    ----------
    decoder : Decoder
    data
        Labelled trials, as for `Decoder.fit`.

    Returns
    -------
    Figure
    """
    X, y = _load_trials(decoder, data, _MAX_TRIALS)
    figure, (ax,) = create_panels(1, 5.6, 4.2)
    handles = _draw_class_scatter(ax, _compute_tsne(_extract_features(decoder.model_.method, X)), y)
    add_legend(figure, handles, [decoder.model_.labels[code] for code in np.unique(y)])
    return figure


@apply_style
def bgmix_trials(decoder: Decoder, data: Any) -> Figure:
    """Plot a t-SNE of one subject's trials (large) and of their BGMix mixtures (small).

    Parameters
    ----------
    decoder : Decoder
    data
        Labelled trials, as for `Decoder.fit`.

    Returns
    -------
    Figure
    """
    X, y = _load_trials(decoder, data, _MAX_TRIALS // 3)
    torch, model = import_optional("torch", "train"), decoder.model_
    trials = torch.tensor(X).float(), torch.tensor(y), torch.zeros(len(y), dtype=torch.long)
    with import_optional("inion.nn.devices", "train").use_seed(0):
        augmentation = import_optional("inion.nn.augmentation.bgmix", "train").BGMix(
            *trials, len(model.labels)
        )
        mixtures, weights = augmentation(min(6 * len(y), _MAX_TRIALS - len(y)))
    combined, classes = np.concatenate([X, mixtures.numpy()]), weights.argmax(dim=1).numpy()
    slopes = normalise_power(np.diff(combined[..., model.task.n_lead :])).reshape(len(combined), -1)
    views = {"Signal": slopes, "Features": _extract_features(model.method, combined)}
    figure, axes = create_panels(2, 4.3, 3.7)
    for ax, (title, values) in zip(axes, views.items(), strict=True):
        real, mixed = np.split(_compute_tsne(values), [len(y)])
        _draw_class_scatter(ax, mixed, classes, s=7, alpha=0.5)
        handles = _draw_class_scatter(ax, real, y, s=30, edgecolors="black", linewidths=0.6)
        ax.set_title(title)
    add_legend(figure, handles, [model.labels[code] for code in np.unique(y)])
    return figure


@apply_style
def spatial_patterns(decoder: Decoder, data: Any) -> Figure:
    """Map the correlation of each class's score on its trials with random channel gains.

    This is the analysis of the EEGPT paper. It needs only scores, so it applies to every method.

    Parameters
    ----------
    decoder : Decoder
    data
        Labelled trials, as for `Decoder.fit`.

    Returns
    -------
    Figure
    """
    X, y = _load_trials(decoder, data, _MAX_TRIALS)
    model, rng = decoder.model_, np.random.default_rng(0)
    baseline = _centre_scores(model.method.scores(X))
    classes = [code for code in np.unique(y) if code < baseline.shape[1]]
    panel_size = 2.2 if len(classes) < 4 else 1.4
    figure, axes = create_panels(len(classes), panel_size, panel_size + 0.3, per_row=6)
    for ax, code in zip(axes, classes, strict=True):
        class_rows = np.flatnonzero(y == code)
        rows = rng.choice(class_rows, min(30 * len(class_rows), _MAX_TRIALS))
        gains = rng.normal(1, _GAIN_STD, (len(rows), X.shape[1]))
        perturbed = _centre_scores(model.method.scores(X[rows] * gains[..., None]))
        correlation = np.corrcoef(perturbed[:, code] - baseline[rows, code], gains.T)[0, 1:]
        collection = draw_values(ax, model.task.ch_names, correlation, cmap="RdBu_r")
        ax.set_title(truncate_label(model.labels[code]))
    limit = max(np.abs(ax.collections[0].get_array()).max() for ax in axes)  # type: ignore[arg-type]
    for ax in axes:
        ax.collections[0].set_clim(-limit, limit)
    figure.colorbar(collection, ax=axes, shrink=0.7, label="Correlation")
    return figure


@apply_style
def attention(decoder: Decoder, data: Any) -> Figure:
    """Plot attention: EEGPT's from summary tokens to channels, or AETF's between time steps.

    Parameters
    ----------
    decoder : Decoder
    data
        Labelled trials, as for `Decoder.fit`.

    Returns
    -------
    Figure
    """
    method: Any = decoder.model_.method
    X = _load_trials(decoder, data, _MAX_ATTENTION_TRIALS)[0]
    if decoder.method == "eegpt":
        return _plot_summary_attention(
            method, _compute_attention_maps(method, X)[: method.config.size.depth]
        )
    if decoder.method == "aetf" and (maps := _compute_attention_maps(method, X)):
        return _plot_time_attention(method, X, maps)
    raise ParameterError(
        f"The method {decoder.method} has no attention to plot; expected eegpt or aetf.",
        parameter="decoder",
    )


def _plot_summary_attention(method: Any, maps: list[Array]) -> Figure:
    task, config = method.task, method.config
    names = {row: name for name, row in config.channel_indices.items()}
    ch_names = [names[row] for row in method.channel_indices_]
    weights = maps[-1].reshape(-1, method.n_patches, *maps[-1].shape[1:]).mean(axis=(0, 2))
    weights = weights[:, : len(ch_names)].T
    weights *= len(ch_names) / weights.sum(axis=0)
    end = (task.first + task.n_times) / task.sfreq
    time_range = end - method.n_inputs / config.preprocessing.sfreq, end
    figure, (scalp_ax, time_ax) = create_panels(2, 4.3, max(3.4, 0.1 * len(ch_names)))
    image = time_ax.imshow(weights, aspect="auto", extent=(*time_range, len(weights) - 0.5, -0.5))
    time_ax.set_yticks(range(len(ch_names)), map(truncate_label, ch_names), size=7)
    time_ax.set(xlabel="Seconds after the event", title="Over time")
    draw_values(scalp_ax, ch_names, weights.mean(axis=1), norm=image.norm)
    scalp_ax.set_title("Over the scalp")
    figure.colorbar(image, label="Attention (1 is uniform)")
    return figure


def _plot_time_attention(method: Any, X: Array, maps: list[Array]) -> Figure:
    task = method.task
    figure, (scalp_ax, *axes) = create_panels(len(maps) + 1, 2.9, 2.7)
    end = (task.first + task.n_times) / task.sfreq
    time_range = end - task.window, end
    for layer, (ax, weights) in enumerate(zip(axes, maps, strict=True), 1):
        image = ax.imshow(
            weights.mean(axis=0) * weights.shape[-1], extent=(*time_range, *time_range[::-1])
        )
        ax.set(
            title=f"Layer {layer} (1 is uniform)", xlabel="Key time (s)", ylabel="Query time (s)"
        )
        figure.colorbar(image, shrink=0.7)
    baseline, sensitivity = method.scores(X), []
    for gains in 1 - 0.1 * np.eye(X.shape[1]):
        sensitivity.append(
            np.abs(_centre_scores(method.scores(X * gains[:, None]) - baseline)).mean()
        )
    draw_values(
        scalp_ax, task.ch_names, np.array(sensitivity), cmap="Blues", clim=(0, max(sensitivity))
    )
    scalp_ax.set_title("Channel sensitivity")
    return figure


def _compute_attention_maps(method: Any, X: Array) -> list[Array]:
    """Return each layer's attention, averaged over heads: `(batch, n_queries, n_keys)`."""
    blocks = import_optional("inion.nn.layers.blocks", "train")
    with blocks.record_attention_weights(method.network) as maps:
        _run_network(method, X)
    return [weights.float().mean(dim=1).numpy() for weights in maps]


def _extract_features(method: Any, X: Array) -> Array:
    if not method.is_network:
        return method.scores(X)
    torch, activations = import_optional("torch", "train"), []
    last_layer = [
        layer for layer in method.network.modules() if isinstance(layer, torch.nn.Linear)
    ][-1]
    with last_layer.register_forward_pre_hook(
        lambda _, inputs: activations.append(inputs[0].flatten(1))
    ):
        for start in range(0, len(X), _MAX_ATTENTION_TRIALS):
            _run_network(method, X[start : start + _MAX_ATTENTION_TRIALS])
    return torch.cat(activations).numpy()


def _run_network(method: Any, X: Array) -> None:
    """Run the torch module directly, as `scores` may use a faster copy without the hooks."""
    with import_optional("torch", "train").no_grad():
        method.network(method.prepare_labelled(X, np.zeros(len(X)))[0])


def _load_trials(decoder: Decoder, data: Any, max_trials: int) -> tuple[Array, Indices]:
    model = decoder.model_
    recordings = read_labelled(data, None, {}, model.task.paradigm, decoder.target)
    return sample_trials(model, recordings, max_trials)


def _centre_scores(scores: Array) -> Array:
    return scores - scores.mean(axis=1, keepdims=True)


def _compute_tsne(values: Array) -> Array:
    from sklearn.manifold import TSNE

    perplexity = min(30, (len(values) - 1) / 3)
    return TSNE(perplexity=perplexity, max_iter=500, random_state=0).fit_transform(values)


def _draw_class_scatter(ax: Axes, points: Array, y: Indices, **style: Any) -> Sequence[Any]:
    classes = np.unique(y)
    palette = colormaps["turbo"](np.linspace(0.05, 0.95, len(classes)))
    handles = []
    for index, code in enumerate(classes):
        class_style: dict[str, Any] = get_series_style(index) | {"s": 14, "linewidths": 0}
        if len(classes) > 8:
            class_style["color"] = palette[index]
        handles.append(ax.scatter(*points[y == code].T, **class_style | style))
    ax.set(xticks=[], yticks=[], xlabel="t-SNE 1", ylabel="t-SNE 2")
    return handles
