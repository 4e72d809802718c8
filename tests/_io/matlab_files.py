"""MATLAB's v7.3 files, which are HDF5 with every array's axes reversed."""

import h5py
import numpy as np


def save_v73(path, variables, **options):
    """A dict is a struct, a list of dicts a struct array, and any other list a cell array."""

    def references(items):
        group = file.require_group("#refs#")
        return np.array(
            [[write(group, str(len(group)), item).ref] for item in items], h5py.ref_dtype
        )

    def write(group, name, value):
        if isinstance(value, str):
            group[name] = np.array([[ord(letter)] for letter in value], np.uint16)
            kind = "char"
        elif isinstance(value, dict):
            struct = group.create_group(name)
            for field, item in value.items():
                write(struct, field, item)
            kind = "struct"
        elif isinstance(value, list) and isinstance(value[0], dict):
            struct = group.create_group(name)
            for field in value[0]:
                struct[field] = references([item[field] for item in value])
            kind = "struct"
        elif isinstance(value, list):
            group[name] = references(value)
            kind = "cell"
        else:
            group.create_dataset(name, data=np.atleast_2d(value).T, **options)
            kind = "double"
        group[name].attrs["MATLAB_class"] = np.bytes_(kind)
        return group[name]

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            write(file, name, value)
