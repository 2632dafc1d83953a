"""Unpickle arrays from formats that use pickle, without running any other code that a file names."""

import io
import pickle
from collections.abc import Mapping
from typing import Any

import numpy as np

_NUMPY_MODULES = ("numpy", "numpy.core.multiarray", "numpy._core.multiarray")
_NUMPY_OBJECTS = {
    "ndarray": np.ndarray,
    "dtype": np.dtype,
    "_reconstruct": np.zeros(0).__reduce__()[0],
    "scalar": np.float64(0).__reduce__()[0],
}


def unpickle_arrays(content: bytes, substitute_classes: Mapping[str, type] | None = None) -> Any:
    """Load a pickle that names only NumPy arrays, and classes for which there are `substitute_classes` by name."""

    class ArrayUnpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if substitute_classes and name in substitute_classes:
                return substitute_classes[name]
            if module in _NUMPY_MODULES and name in _NUMPY_OBJECTS:
                return _NUMPY_OBJECTS[name]
            raise pickle.UnpicklingError(f"it names {module}.{name}, and only NumPy arrays are admitted")

    return ArrayUnpickler(io.BytesIO(content)).load()
