"""The format of `fit.npz`. A released version of it must load, whole, in every later release."""

from collections.abc import Callable
from dataclasses import asdict, fields
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from dynairl.errors import InputError
from dynairl.fitting.options import Options
from dynairl.fitting.protocol import Estimate, Model
from dynairl.fitting.result import Result, UnitFit
from dynairl.fitting.storage import read_record, write_record

FORMAT_VERSION = 2
_UNIT_ARRAYS = ("lengths", "test_blocks")


def _packed(array: Any) -> Any:
    """Small arrays go into the manifest, since a cohort's thousands would each cost a member of the file."""
    array = np.asarray(array)
    if array.size > 64:
        return array
    return {"dtype": array.dtype.str, "shape": array.shape, "values": array.ravel().tolist()}


def _unpacked(item: Any) -> np.ndarray:
    return np.array(item["values"], item["dtype"]).reshape(item["shape"]) if isinstance(item, dict) else item


def _unit_record(unit: UnitFit) -> dict[str, Any]:
    record = {item.name: getattr(unit, item.name) for item in fields(unit)}
    record |= {name: _packed(getattr(unit, name)) for name in _UNIT_ARRAYS}
    if unit.estimate is not None:
        parts = unit.estimate._asdict().items()
        record["estimate"] = {part: {name: _packed(array) for name, array in arrays.items()} for part, arrays in parts}
    return record


def _unit(record: dict[str, Any]) -> UnitFit:
    if (parts := record["estimate"]) is not None:
        unpacked = {part: {name: _unpacked(item) for name, item in items.items()} for part, items in parts.items()}
        record["estimate"] = Estimate(**unpacked)
    record.update({name: _unpacked(record[name]) for name in _UNIT_ARRAYS}, key=tuple(record["key"]))
    return UnitFit(**record)


def _column_record(column: Any) -> Any:
    """Text is stored in the manifest, once per label, because NumPy's strings lose trailing null characters."""
    column = np.asarray(column)
    if column.dtype.kind not in "OU":
        return column
    labels: dict[Any, int] = {}
    codes = np.array([labels.setdefault(label, len(labels)) for label in column.tolist()], np.int32)
    return {"labels": list(labels), "codes": codes}


def _column(item: Any) -> np.ndarray:
    return np.array(item["labels"], object)[item["codes"]] if isinstance(item, dict) else item


def save_result(path: Path, result: Result) -> None:
    record = {
        "format_version": FORMAT_VERSION,
        "versions": {package: version(package) for package in ("dynairl", "jax", "numpy", "optax")},
        "model": {"name": result.model.name, "fields": result.model.to_record()},
        "grid": result.grid,
        "options": asdict(result.options),
        "units": [_unit_record(unit) for unit in result.units],
        "tables": {name: {key: _column_record(c) for key, c in table.items()} for name, table in result.tables.items()},
        "source": result.source,
        "job": result.job,
    }
    write_record(path, record)


def _migrate_version_1(record: dict[str, Any]) -> None:
    """In version 1 all units shared the model's fields."""
    for unit in record["units"]:
        unit["model_fields"] = {}


def load_result(path: Path, model_class: Callable[[str], type[Model]]) -> Result:
    """Read an archive, given a way to find a model's class by its name."""
    record = read_record(path)
    format_version = record.get("format_version")
    if format_version not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{path} has format version {format_version}, and this dynairl reads up to {FORMAT_VERSION}: upgrade it"
        )
    if format_version == 1:
        _migrate_version_1(record)
    return Result(
        model_class(record["model"]["name"]).from_record(record["model"]["fields"]),
        record["grid"],
        Options(**record["options"] | {"seeds": tuple(record["options"]["seeds"])}),
        [_unit(unit) for unit in record["units"]],
        {name: {key: _column(item) for key, item in table.items()} for name, table in record["tables"].items()},
        record["source"],
        record["job"],
    )
