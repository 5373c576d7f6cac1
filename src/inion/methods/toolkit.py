"""The stable public API for writing a subclass of `inion.Method`.

The functions for `Method.scores` use the array API, so a method built on them exports to ONNX.
`NetworkMethod`, the base class for PyTorch networks, is imported on first use.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from inion.core.errors import import_optional
from inion.core.recording import Array, Indices
from inion.methods import linalg
from inion.methods.base import OnlineTrial
from inion.methods.features import covariance
from inion.methods.stored import Stored
from inion.paradigms.task import Task
from inion.preprocessing import filters
from inion.preprocessing.filters import Tensor

if TYPE_CHECKING:
    from inion.methods.deep.network_method import NetworkMethod as NetworkMethod

# Without `NetworkMethod`, so that `import *` works without PyTorch.
__all__ = [
    "OnlineTrial",
    "Stored",
    "Task",
    "apply_band_pass",
    "compute_class_means",
    "get_namespace",
    "normalise_power",
]


def apply_band_pass(
    X: Tensor, task: Task, bands: Sequence[tuple[float, float]], order: int, step: int = 0
) -> Tensor:
    """Filter each trial into frequency bands, drop the filter padding, and downsample.

    Line noise is removed too.

    Parameters
    ----------
    X : array of shape (n_trials, n_channels, n_times)
        As passed to `Method.learn` or `Method.scores`.
    task : Task
        The method's task, which gives the sampling rate and the padding.
    bands : sequence of (float, float)
        The low and high edge of each band, in Hz.
    order : int
        The order of the Butterworth filter.
    step : int
        The downsampling factor. With 0, it is chosen from the highest band edge.

    Returns
    -------
    array of shape (n_trials, n_bands, n_channels, n_samples)
    """
    return covariance.apply_band_pass(
        X, task, tuple((low, high) for low, high in bands), order, step
    )


def compute_class_means(X: Array, y: Indices, n_classes: int) -> Array:
    """Compute the mean trial of each class.

    Parameters
    ----------
    X : array of shape (n_trials, ...)
    y : array of shape (n_trials,)
        Class codes, from 0 to `n_classes` - 1.
    n_classes : int

    Returns
    -------
    array of shape (n_classes, ...)
        Zeros for a class without trials.
    """
    return linalg.compute_class_means(X, y, n_classes)


def get_namespace(X: Tensor) -> Any:
    """Return the array API namespace of `X`, to use in place of NumPy in `Method.scores`.

    Parameters
    ----------
    X : array
        A NumPy array, or the symbolic array that `inion.export` traces.

    Returns
    -------
    module
        Convert fitted NumPy arrays with its `asarray` before combining them with `X`.
    """
    return filters.get_namespace(X)


def normalise_power(X: Tensor, axis: tuple[int, ...] = (-2, -1)) -> Tensor:
    """Scale to a mean square of 1, so that scores do not depend on the recording's units.

    Parameters
    ----------
    X : array of shape (..., n_channels, n_times)
    axis : tuple of int
        The axes that the mean is taken over. By default, each trial is scaled as a whole.

    Returns
    -------
    array of the shape of `X`
    """
    return filters.normalise_power(X, axis)


def __getattr__(name: str) -> Any:
    if name != "NetworkMethod":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_optional("inion.methods.deep.network_method", extra="train").NetworkMethod
