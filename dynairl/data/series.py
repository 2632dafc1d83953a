"""Read binned time series: counts or other outputs, and the inputs that may drive them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Bool, Float

from dynairl.data.column_roles import ColumnRole
from dynairl.data.grouping import group_rows
from dynairl.data.layout import Layout, as_names
from dynairl.data.recording import Recording, Rows
from dynairl.data.row_order import check_restarts, compute_intervals, read_bin_width
from dynairl.data.series_structure import check_neuron_columns, check_total_rows, split_series_at_trials
from dynairl.data.sources import Sources, read_table
from dynairl.data.steps import Encoded, Steps

_LAYOUT = Layout(
    (("spikes*",),), optional=frozenset({"spikes", "stimulus", "time", "time_ms"}), may_be_empty=frozenset({"spikes"})
)
_SECONDS_PER_UNIT = {"time": 1.0, "time_ms": 1e-3}


@dataclass(frozen=True, repr=False, kw_only=True)
class Series(Recording):
    """One row to a bin. `bin` is the spacing of the rows in seconds, if the table has times."""

    outputs: tuple[str, ...]
    inputs: tuple[str, ...]
    bin: float | None

    def digest(self) -> str:
        """Models with different inputs still explain the same observations."""
        return Recording(self.rows, {"outputs": self.values["outputs"]}).digest()

    def as_steps(self, kind: str, **more: np.ndarray) -> Encoded:
        """One step to a row, with outputs that must be "counts", "binary" or any "numbers".

        Each segment starts afresh. A missing output is 0 and not `seen`; an input may be NaN in such a bin.
        """
        rows, outputs = self.rows, self.values["outputs"]
        for name, column in zip(self.outputs, outputs.T, strict=True) if kind != "numbers" else ():
            rows.table.check_counts(name, column)
            rows.table.refuse(
                (column > 1) & (kind == "binary"), name, "is above 1, which a Bernoulli observation cannot be"
            )
        seen = ~np.isnan(outputs[rows.order])
        columns = {"outputs": np.nan_to_num(outputs), "inputs": self.values["inputs"], **more}
        columns = {name: column[rows.order] for name, column in columns.items()} | {"seen": seen}
        test = None if rows.test is None else rows.test[rows.order]
        steps = Steps(columns, rows.session[rows.order], rows.segment_starts, seen.sum(axis=1) > 0, test=test)
        return Encoded(steps, rows.rank, {"missing observations": int(np.sum(~seen))})


def _split_at_gaps(rows: Rows, name: str) -> tuple[Rows, float | None]:
    """Read the time column `name`, and start a segment at each gap in it. Also gives the bin width in seconds."""
    times = rows.table.numbers(name)
    rows.ids[name] = times
    rows.ids["time"] = times * _SECONDS_PER_UNIT[name]
    restarts = compute_intervals(rows, times) < 0
    check_restarts(rows, name, restarts, (ColumnRole.TRIAL, ColumnRole.BLOCK))
    rows = rows.split_segments(restarts)
    intervals = compute_intervals(rows, times)
    width = read_bin_width(rows, name, intervals)
    if width is None:
        return rows, None
    is_gap = intervals > 1.5 * width
    rows.table.notes["gaps in time"] = int(is_gap.sum())
    return rows.split_segments(is_gap), width * _SECONDS_PER_UNIT[name]


def read_series(
    sources: Sources,
    *,
    outputs: str | Sequence[str] | None = None,
    inputs: str | Sequence[str] | None = None,
    columns: Mapping[str, str] | None = None,
    ignore_columns: str | Sequence[str] | None = None,
    files: str = "sessions",
) -> Series:
    """Read a table with one row to a time bin. An empty output is a missing observation.

    Args:
        sources: A file, a data frame, a mapping of arrays or a pynapple object, or a list of those.
        outputs: The columns to explain. By default, those whose names start with `spikes`.
        inputs: The columns that may drive them. By default, those whose names start with `stimulus`.
        columns: The header that holds a column, by the column's name.
        ignore_columns: Headers of columns that mark no subject, session or trial.
        files: Whether several sources are "sessions" or "subjects".
    """
    output_names = as_names(outputs) if outputs else None
    input_names = None if inputs is None else as_names(inputs)
    layout = replace(_LAYOUT, needs=(output_names,), may_be_empty=frozenset(output_names)) if output_names else _LAYOUT
    layout = layout.declaring(columns, ignore_columns)
    options = {
        "outputs": output_names,
        "inputs": input_names,
        "columns": columns,
        "ignore_columns": sorted(layout.ignored),
        "files": files,
    }
    table = read_table(sources, layout, files)
    default_names = [name for name in table.names if table.headers.get(name) not in layout.ignored]
    output_names = output_names or tuple(name for name in default_names if name.startswith("spikes"))
    if input_names is None:
        input_names = tuple(name for name in default_names if name.startswith("stimulus"))
    # Signals mark no structure, whatever their names.
    table = replace(table, layout=replace(layout, optional=layout.optional.union(output_names, input_names)))
    rows = group_rows(table)
    check_neuron_columns(rows)
    output_values = table.read_signals(output_names, False)
    for name, column in zip(output_names, output_values.T, strict=True):
        check_total_rows(rows, name, column)
    has_output = np.isfinite(output_values).sum(axis=1) > 0
    values = {"outputs": output_values, "inputs": table.read_signals(input_names, has_output)}
    time_names = [name for name in _SECONDS_PER_UNIT if name in table]
    width = None
    if time_names:
        rows, width = _split_at_gaps(rows, time_names[0])
    else:
        rows = split_series_at_trials(rows, values)
    return Series(rows, values, options, outputs=output_names, inputs=input_names, bin=width)


def constant_baseline(kind: str, steps: Steps, training: Bool[np.ndarray, " step"]) -> Float[np.ndarray, " step"]:
    """Each step's log-likelihood if the outputs were independent, each with one distribution throughout."""
    from scipy.special import gammaln

    outputs, seen = steps.columns["outputs"], steps.columns["seen"]
    among, unseen = seen & training[:, None], 0.5 * (kind != "numbers")
    mean = ((outputs * among).sum(axis=0) + unseen) / np.maximum(among.sum(axis=0) + 2 * unseen, 1)
    if kind == "counts":
        found = outputs * np.log(mean) - mean - gammaln(outputs + 1)
    elif kind == "binary":
        found = np.log(np.where(outputs > 0, mean, 1 - mean))
    else:
        variance = ((outputs - mean) ** 2 * among).sum(axis=0) / np.maximum(among.sum(axis=0), 1)
        variance = np.where(variance > 1e-28 * mean**2, variance, 1e-9)
        found = -0.5 * (np.log(2 * np.pi * variance) + (outputs - mean) ** 2 / variance)
    return (found * seen).sum(axis=1)


def compute_input_moments(training: Steps) -> dict[str, Float[np.ndarray, " input"]]:
    """The mean and SD of each input where it is not missing, as the fields of a model."""
    inputs = np.ma.masked_invalid(training.columns["inputs"])
    return {"input_mean": np.ma.filled(inputs.mean(axis=0), 0), "input_spread": np.ma.filled(inputs.std(axis=0), 0)}
