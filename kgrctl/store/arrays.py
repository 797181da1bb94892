"""Named arrays in HDF5. Nothing is pickled."""

from collections.abc import Mapping
from pathlib import Path

import h5py
from numpy.typing import ArrayLike, NDArray


def write_arrays(path: Path, arrays: Mapping[str, ArrayLike]) -> None:
    """Equal arrays give equal bytes. A name with slashes makes groups."""
    # Through a Python file, a full disk is an ordinary OSError.
    with path.open("w+b") as stream, h5py.File(stream, "w") as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, track_times=False)


def read_arrays(path: Path) -> dict[str, NDArray]:
    with h5py.File(path, "r", locking=False) as file:
        names: list[str] = []
        file.visit(names.append)
        return {name: file[name][...] for name in names if isinstance(file[name], h5py.Dataset)}
