"""Loading and searching the named arrays of a MATLAB or NumPy file."""

import re
import zipfile
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inion.core.errors import DataError, format_list
from inion.io.files.checks import check_byte_count, wrap_parser_errors

Variables = dict[str, NDArray]


@wrap_parser_errors()
def load_variables(path: Path) -> Variables:
    """Load a NumPy file."""
    check_byte_count(path.stat().st_size)
    if path.suffix.lower() == ".npy":
        return {"the array": np.load(path)}
    return _decode_strings(_load_npz(path))


@wrap_parser_errors()
def flatten_variables(mat_variables: dict[str, Any]) -> Variables:
    return _decode_strings(_flatten_structures(mat_variables, ""))


def _decode_strings(arrays: Iterator[tuple[str, NDArray]]) -> Variables:
    return {name: a.astype(str) if a.dtype.kind == "S" else a for name, a in arrays}


def _load_npz(path: Path) -> Iterator[tuple[str, NDArray]]:
    with zipfile.ZipFile(path) as archive:
        check_byte_count(sum(member.file_size for member in archive.infolist()))
    with np.load(path) as arrays:
        for name in arrays:
            try:
                yield name, np.asarray(arrays[name])
            except ValueError as error:
                if "pickle" not in str(error):  # NumPy has no exception class for this
                    raise
                raise DataError(
                    f"{name} holds Python objects, which are unsafe to load. Save it as numbers or "
                    f"text, as with np.asarray({name}, dtype=str)."
                ) from error


def _flatten_structures(value: Any, name: str) -> Iterator[tuple[str, NDArray]]:
    """Yield the arrays within structures and cells, under names such as 'data.2.X'."""
    if _is_struct_array_of_matrices(value):  # named as the equivalent cell array is
        value = [dict(zip(value, row, strict=True)) for row in zip(*value.values(), strict=True)]
    if isinstance(value, list) and not all(np.isscalar(item) for item in value):
        value = {str(i): item for i, item in enumerate(value, 1)}
    if isinstance(value, dict):
        for key, item in value.items():
            if not key.startswith("__"):
                yield from _flatten_structures(item, f"{name}.{key}".lstrip("."))
    else:
        yield name, np.asarray(value)


def _is_struct_array_of_matrices(value: Any) -> bool:
    """pymatreader returns a struct array as one list for each field, all of one length."""
    if not isinstance(value, dict) or not all(isinstance(f, list) for f in value.values()):
        return False
    has_matrix = any(getattr(item, "ndim", 0) > 1 for field in value.values() for item in field)
    return has_matrix and len(set(map(len, value.values()))) == 1


def is_numeric(array: NDArray) -> bool:
    return array.dtype.kind in "fiu"


def describe_variables(variables: Variables) -> str:
    return format_list(
        f"{name} ({' × '.join(map(str, array.shape)) or 1})" for name, array in variables.items()
    )


def find_largest_variable(variables: Variables) -> str:
    """Return the numeric array that is at least four times as large as the others, or ''."""
    sizes = {name: a.size for name, a in variables.items() if is_numeric(a) and a.ndim > 1}
    names = sorted(sizes, key=sizes.__getitem__, reverse=True)
    is_dominant = len(names) == 1 or (names and sizes[names[0]] >= 4 * sizes[names[1]])
    return names[0] if is_dominant else ""


def find_runs(variables: Variables, variable: str | None) -> dict[str, str]:
    """Map run numbers to the EEG arrays of a cell or struct array, such as '2' to 'data.2.X'.

    `variable` may name the whole array of runs, or one run.
    """
    arrays = {
        name: array
        for name, array in variables.items()
        if is_numeric(array)
        and array.ndim > 1
        and name.startswith(f"{variable}." if variable else "")
    }
    longest = max(arrays, key=lambda name: arrays[name].size, default="")
    if not (parts := re.fullmatch(r"(.+\.)\d+(\..*\D.*)", longest)):
        return {}
    pattern = re.compile(rf"{re.escape(parts[1])}(\d+){re.escape(parts[2])}")
    runs = {match[1]: match[0] for match in map(pattern.fullmatch, arrays) if match}
    others = {
        name: a for name, a in arrays.items() if name == longest or not pattern.fullmatch(name)
    }
    return runs if find_largest_variable(others) == longest else {}


def pop_vector(
    variables: Variables, patterns: str, predicate: Callable[[NDArray], bool]
) -> NDArray | None:
    """Remove and return the first vector whose name matches and that meets `predicate`.

    `patterns` are separated by " | " in order of preference.
    """
    for pattern, (name, array) in product(patterns.split(" | "), variables.items()):
        is_vector = array.squeeze().ndim <= 1 and array.size and array.dtype.kind in "fiubU"
        if (
            is_vector
            and re.fullmatch(rf"(.*\.)?({pattern})", name, re.I)
            and predicate(array.ravel())
        ):
            return variables.pop(name).ravel()
    return None


def select_partition(name: str, variables: Variables, event_patterns: str) -> Variables:
    """Select the split that `name` belongs to, as of train.X and test.X, or X_train and X_test.

    Beside both X and X_test, an unqualified name that matches `event_patterns` describes X.
    """
    parent, _, leaf = name.rpartition(".")
    other_prefixes = tuple(
        other.removesuffix(leaf) for other in variables if other.endswith(f".{leaf}")
    )
    nearest_first = sorted(variables, key=lambda other: other.rpartition(".")[0] != parent)
    selected = {
        other: variables[other] for other in nearest_first if not other.startswith(other_prefixes)
    }
    if part := re.search(r"train(ing)?|test(ing)?|val(id(ation)?)?", leaf, re.I):
        split_pattern = re.compile(rf"_?{part[0]}_?", re.I)
        if split_pattern.sub("", name) in selected:
            event_pattern = re.compile(rf"(.*\.)?({event_patterns.replace(' | ', '|')})", re.I)
            selected = {
                other: selected[other] for other in selected if not event_pattern.fullmatch(other)
            }
        selected |= {
            split_pattern.sub("", other): selected[other]
            for other in selected
            if split_pattern.search(other)
        }
    return selected
