"""Named arrays in HDF5. Nothing is pickled."""

from collections.abc import Mapping
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import ArrayLike, NDArray


def write_arrays(path: Path, arrays: Mapping[str, ArrayLike], alignment: int = 1) -> None:
    """Equal arrays give equal bytes. A name with slashes makes groups."""
    # Through a Python file, a full disk is an ordinary OSError.
    with path.open("w+b") as stream, h5py.File(stream, "w", alignment_interval=alignment) as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, track_times=False)


def read_arrays(path: Path) -> dict[str, NDArray]:
    with h5py.File(path, "r", locking=False) as file:
        names: list[str] = []
        file.visit(names.append)
        return {name: file[name][...] for name in names if isinstance(file[name], h5py.Dataset)}


def map_arrays(path: Path) -> dict[str, NDArray]:
    """The file's top-level arrays, read from disk only where they are used. Writes stay private."""
    with h5py.File(path, "r", locking=False) as file:
        return {
            name: np.memmap(path, array.dtype, "c", array.id.get_offset(), array.shape)
            if array.size
            else array[...]
            for name, array in file.items()
        }
