"""MATLAB containers for `savemat`, and a writer of version 7.3 files."""

import h5py
import numpy as np
from scipy.io import savemat

VERSIONS = ["v6", "v7", "v7.3"]


def make_cell(items):
    cell = np.empty(len(items), object)
    for index, item in enumerate(items):
        cell[index] = item
    return cell


def make_struct_array(structs):
    array = np.empty(len(structs), [(name, object) for name in structs[0]])
    for index, struct in enumerate(structs):
        array[index] = tuple(struct.values())
    return array


def write_mat(path, variables, version="v7"):
    if version != "v7.3":
        savemat(path, variables, appendmat=False, do_compression=version == "v7")
        return path
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            _write_hdf5_value(file, name, value)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    return path


def _write_references(group, name, items):
    targets = group.file.require_group("#refs#")
    references = []
    for item in items:
        targets.attrs["count"] = count = targets.attrs.get("count", 0) + 1
        references.append([_write_hdf5_value(targets, str(count), item).ref])
    return group.create_dataset(name, data=references, dtype=h5py.ref_dtype)


def _write_hdf5_value(group, name, value):
    if isinstance(value, dict):
        node, matlab_class = group.create_group(name), "struct"
        for field, item in value.items():
            _write_hdf5_value(node, field, item)
    elif isinstance(value, str):
        codes = np.array([[ord(letter)] for letter in value], np.uint16)
        node, matlab_class = group.create_dataset(name, data=codes), "char"
    elif (array := np.asarray(value)).dtype.names:
        node, matlab_class = group.create_group(name), "struct"
        for field in array.dtype.names:
            _write_references(node, field, array[field])
    elif array.dtype == object:
        node, matlab_class = _write_references(group, name, array), "cell"
    else:
        node, matlab_class = group.create_dataset(name, data=np.atleast_2d(array).T), "double"
    node.attrs["MATLAB_class"] = np.bytes_(matlab_class)
    return node
