"""Read MAT files of any version so that a corrupt one raises instead of crashing the process."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from inion.io.files.checks import check_byte_count, wrap_parser_errors
from inion.io.readers.mat_hdf5 import read_hdf5_variables
from inion.io.readers.mat_v5 import validate_elements

_V4, _V5, _HDF5 = 0, 1, 2  # major versions, as `matfile_version` numbers them


@wrap_parser_errors()
def read_mat_file(path: Path, variable_names: Sequence[str] | None = None) -> dict[str, Any]:
    """Return the variables as pymatreader does. The whole file is validated, whatever is read."""
    from pymatreader import read_mat

    if validate_mat_file(path) == _HDF5:
        return read_hdf5_variables(path, variable_names)
    return dict(read_mat(path, variable_names=variable_names))


@wrap_parser_errors()
def validate_mat_file(path: Path) -> int:
    """Raise if SciPy cannot safely read `path`, and return its major version."""
    from scipy.io.matlab import matfile_version, whosmat

    check_byte_count(path.stat().st_size)
    with path.open("rb") as file:
        version = int(matfile_version(file)[0])
        if version == _V4:
            check_byte_count(sum(8 * math.prod(shape) for _, shape, _ in whosmat(file)))
        elif version == _V5:
            validate_elements(file)
    return version
