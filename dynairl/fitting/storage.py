"""Nested dictionaries of JSON values and arrays in one `.npz` file, written atomically and read without pickle."""

import json
import os
import uuid
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import jax
import numpy as np

from dynairl.errors import InputError

_ARRAY = "@array"


@contextmanager
def atomically(path: Path) -> Iterator[BinaryIO]:
    """A stream whose content appears at `path` whole or not at all."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def flatten(record: Any) -> tuple[str, list[np.ndarray]]:
    """A record as JSON, and the arrays that the JSON refers to by number."""
    arrays: list[np.ndarray] = []

    def set_aside(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, Mapping):
            return dict(value)
        if not isinstance(value, np.ndarray | jax.Array):
            raise TypeError(f"cannot save a {type(value).__name__}")
        arrays.append(np.asarray(value))
        return {_ARRAY: len(arrays) - 1}

    return json.dumps(record, default=set_aside), arrays


def write_record(path: Path, record: Any) -> None:
    manifest, arrays = flatten(record)
    named: dict[str, Any] = {f"array_{index}": array for index, array in enumerate(arrays)}
    with atomically(path) as stream:
        np.savez_compressed(stream, manifest=np.array(manifest.encode()), **named)


def read_record(path: Path) -> Any:
    try:
        with zipfile.ZipFile(path), np.load(path, allow_pickle=False) as file:
            return json.loads(
                file["manifest"].item(),
                object_hook=lambda item: file[f"array_{item[_ARRAY]}"] if item.keys() == {_ARRAY} else item,
            )
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is damaged, or was not written by dynairl: {error}") from None
