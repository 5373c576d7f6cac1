"""Linear algebra that is stable on rank-deficient EEG, batched over the leading axes."""

from collections.abc import Callable

import numpy as np

from inion.core.recording import Array
from inion.preprocessing.filters import Tensor, get_namespace

_VALUES_PER_CHUNK = 1 << 19
_RANK_TOLERANCE = 1e-9  # relative to the largest eigenvalue; above float32 rounding error
_N_SQUARE_ROOTS = 4


def map_in_chunks(function: Callable[[Array], list[Array]], X: Array) -> list[Array]:
    """Apply `function` to chunks of trials and concatenate each output. This bounds memory."""
    chunk_size = max(_VALUES_PER_CHUNK // X[0].size, 1)
    parts = [function(X[start : start + chunk_size]) for start in range(0, len(X), chunk_size)]
    return [np.concatenate(column) for column in zip(*parts, strict=True)]


def compute_gram(X: Tensor) -> Tensor:
    return X @ X.mT


def compute_weighted_gram(X: Array, weights: Array) -> Array:
    """Compute Σᵢ wᵢ·XᵢXᵢᵀ of `X` `(n, n_bands, size, rank)` per row of `weights` `(..., n)`."""
    columns = np.moveaxis(X, 0, -2).reshape(*X.shape[1:3], len(X) * X.shape[3])
    return (columns * np.repeat(weights, X.shape[3], axis=-1)[..., None, None, :]) @ columns.mT


def compute_whitener(covariance: Array) -> Array:
    """Return W such that WᵀCW is the identity within the rank of C. Other columns are zero."""
    values, vectors = np.linalg.eigh(covariance)
    in_rank = values > _RANK_TOLERANCE * values[..., -1:]
    return vectors * (in_rank / np.sqrt(np.where(in_rank, values, 1)))[..., None, :]


def compute_principal_axes(covariance: Array) -> Array:
    """Return the eigenvectors as rows, by decreasing eigenvalue."""
    return np.linalg.eigh(covariance)[1].T[::-1]


def solve_generalised_eigenvectors(signal: Array, noise: Array, count: int) -> Array:
    """Return the `count` leading solutions of S·w = λ·N·w as rows, scaled so that wᵀNw = 1."""
    whitener = compute_whitener(noise)
    _, vectors = np.linalg.eigh(whitener.mT @ signal @ whitener)
    return (whitener @ vectors[..., ::-1][..., :count]).mT


def compute_class_means(X: Array, y: np.ndarray, n_classes: int) -> Array:
    """Compute the mean trial of each class, or zeros for a class without trials."""
    member = np.arange(n_classes)[:, None] == y
    return np.tensordot(member / np.maximum(member.sum(axis=1, keepdims=True), 1), X, axes=1)


def invert_psd(matrix: Tensor) -> Tensor:
    """Invert positive semi-definite matrices, with a ridge relative to the trace."""
    xp, size = get_namespace(matrix), matrix.shape[-1]
    eye = xp.asarray(np.eye(size))
    total = compute_trace(matrix) + 1e-60
    invert = np.linalg.inv if isinstance(matrix, np.ndarray) else _invert_by_newton
    return invert(matrix / total + _RANK_TOLERANCE * eye) / total


def _invert_by_newton(matrix: Tensor) -> Tensor:
    """Invert unit-trace matrices by the scaled Newton iteration, as ONNX has no inverse.

    The eigenvalues of `matrix @ inverse` lie in [`lower_bound`, 1], and each step roughly
    quadruples `lower_bound`.
    """
    xp, eye = get_namespace(matrix), np.eye(matrix.shape[-1])
    inverse, lower_bound = xp.asarray(eye / 1.001), _RANK_TOLERANCE / 2
    while lower_bound < 1 - 1e-12:
        scale = 2 / (1 + lower_bound)
        inverse = inverse @ (xp.asarray(2 * scale * eye) - scale**2 * (matrix @ inverse))
        lower_bound = scale * lower_bound * (2 - scale * lower_bound)
    return inverse


def compute_top_eigenvalue(matrix: Tensor, squarings: int = 9) -> Tensor:
    """Compute the largest eigenvalue of matrices with real, non-negative eigenvalues.

    Repeated squaring is faster than LAPACK on many small matrices.
    """
    xp, power = get_namespace(matrix), matrix
    for step in range(squarings + 1):
        if step % 3 == 0:
            power = power / (compute_trace(power) + 1e-60)
        if step < squarings:
            power = power @ power
    return xp.sum(matrix * power.mT, axis=(-2, -1))


def apply_to_eigenvalues(matrix: Array, function: Callable[[Array], Array]) -> Array:
    """Apply `function` to the eigenvalues of symmetric matrices."""
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * function(values)[..., None, :]) @ vectors.mT


def compute_matrix_log(matrix: Tensor) -> Tensor:
    """Compute the logarithm of positive definite matrices."""
    if isinstance(matrix, np.ndarray):
        return apply_to_eigenvalues(matrix, np.log)
    # ONNX has no eigendecomposition, so use inverse scaling and squaring with a polynomial.
    xp, eye, total = get_namespace(matrix), np.eye(matrix.shape[-1]), compute_trace(matrix)
    root, lower_bound = matrix / total, _RANK_TOLERANCE / 10
    for _ in range(_N_SQUARE_ROOTS):
        root, lower_bound = _compute_newton_schulz_root(root, lower_bound), lower_bound**0.5
    series = np.polynomial.Chebyshev.interpolate(np.log, 16, (lower_bound, 1))
    *coefficients, leading_coefficient = series.convert(
        kind=np.polynomial.Polynomial, domain=(0, 2)
    ).coef
    deviation, log = root - eye, leading_coefficient * eye
    for coefficient in reversed(coefficients):
        log = deviation @ log + coefficient * eye
    return 2**_N_SQUARE_ROOTS * log + xp.log(total) * eye


def _compute_newton_schulz_root(matrix: Tensor, lower_bound: float) -> Tensor:
    """Compute square roots by scaled Newton-Schulz, for eigenvalues in [`lower_bound`, 1]."""
    eye, lower_bound = np.eye(matrix.shape[-1]), lower_bound**0.5
    root, inverse_root = matrix, eye
    while lower_bound < 1 - 1e-10:
        scale = (3 / (1 + lower_bound + lower_bound**2)) ** 0.5
        step = 1.5 * scale * eye - 0.5 * scale**3 * (inverse_root @ root)
        root, inverse_root = root @ step, step @ inverse_root
        lower_bound = 1.5 * scale * lower_bound - 0.5 * (scale * lower_bound) ** 3
    return root


def compute_log_determinant(matrix: Tensor) -> Tensor:
    """Compute the log determinant of positive definite matrices."""
    if isinstance(matrix, np.ndarray):
        return np.linalg.slogdet(matrix)[1]
    xp, total = get_namespace(matrix), 0
    for _ in range(matrix.shape[-1] - 1):  # for ONNX: the pivots of Gaussian elimination
        total = total + xp.log(matrix[..., 0, 0])
        matrix = (
            matrix[..., 1:, 1:] - matrix[..., 1:, :1] / matrix[..., :1, :1] * matrix[..., :1, 1:]
        )
    return total + xp.log(matrix[..., 0, 0])


def compute_trace(matrix: Tensor) -> Tensor:
    """Compute the trace with shape `(..., 1, 1)`, which broadcasts against `matrix`."""
    xp = get_namespace(matrix)
    return xp.sum(matrix * xp.asarray(np.eye(matrix.shape[-1])), axis=(-2, -1), keepdims=True)


def shrink_covariance(matrix: Tensor, shrinkage: float) -> Tensor:
    """Add `shrinkage` times the mean eigenvalue to every eigenvalue."""
    xp, size = get_namespace(matrix), matrix.shape[-1]
    return matrix + (compute_trace(matrix) + 1e-60) * xp.asarray(shrinkage / size * np.eye(size))
