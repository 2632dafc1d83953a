"""The result that `fit` and `load` return."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from dynairl.analysis import timing
from dynairl.api import catalog
from dynairl.api.file_ownership import ARCHIVE, REPORT
from dynairl.api.output_directory import OutputDirectory, read_job_fingerprint
from dynairl.api.table_writers import Writer, create_csv_writers
from dynairl.data.recording import Recording
from dynairl.errors import InputError
from dynairl.fitting.archive import save_result
from dynairl.fitting.findings import Findings, UnitView
from dynairl.fitting.protocol import Model

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _list_table_names(findings: Findings) -> list[str]:
    return ["summary", *findings.complete.tables, *findings.model_tables]


def create_fit_writers(findings: Findings) -> dict[str, Writer]:
    """The function that writes each file of a fit's output directory, by the file's name."""
    from dynairl.report.page import fit_page

    model_name = findings.result.model.name
    tables = {name: findings.table(name) for name in _list_table_names(findings)}
    if findings.job is not None:
        tables |= {"latents": findings.latents(), "steps": findings.timed_steps()}
        if model_name == "irl":
            tables["bouts"] = timing.state_bouts(*findings.get_timeline())
    return create_csv_writers(tables) | {
        REPORT: lambda path: path.write_text(fit_page(findings, catalog.figures(model_name)), "utf-8"),
        ARCHIVE: lambda path: save_result(path, findings.complete),
    }


class Fit:
    """The fits of one model to each subject, session or whole data set.

    Each table of the output folder is an attribute: `summary`, `sweep`, `baselines`, `rewards`, and so on.
    """

    def __init__(self, findings: Findings, archive_paths: tuple[Path, ...] = ()) -> None:
        self.findings = findings
        self._archive_paths = archive_paths

    @property
    def input_paths(self) -> tuple[Path, ...]:
        """The files that this fit, its model and its data were read from. No output replaces them."""
        return (*self._archive_paths, *(self.findings.job.input_paths if self.findings.job else ()))

    def __repr__(self) -> str:
        return f"Fit of {self.model.name}\n{self.summary.iloc[:, :7].to_string(max_rows=20, index=False)}"

    def __getattr__(self, name: str) -> pd.DataFrame:
        table = None if name.startswith("_") or name == "findings" else self.findings.table(name)
        if table is None:
            raise AttributeError(f"this fit has no table {name!r}")
        return table

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *_list_table_names(self.findings)]

    @property
    def summary(self) -> pd.DataFrame:
        """One row per fitted unit: status, scores, settings and scalar parameters."""
        return self.findings.summary

    @property
    def model(self) -> Model:
        """The model, with the settings that were chosen for the first unit."""
        return self.findings.result.models()[0]

    def unit(self, subject: object = None, session: object = None) -> UnitView:
        """One unit's model, parameters and latents, as the functions of `dynairl.plots` take them.

        By default, the first.
        """
        wanted = [None if name is None else str(name) for name in (subject, session)]
        for view in self.findings.views:
            if all(name in (None, own) for name, own in zip(wanted, view.fit.key, strict=False)):
                return view
        raise InputError(f"there is no fit of subject {subject!r}" + (f", session {session!r}" if session else ""))

    def apply(self, data: Recording, test: float = 0.0) -> Fit:
        """These parameters with the scores and latents of other data."""
        return Fit(self.findings.applied_to(data, test), self._archive_paths)

    def score(self, data: Recording, test: float = 0.0) -> pd.DataFrame:
        """The summary of other data under these parameters."""
        return self.apply(data, test).summary

    def _on(self, data: Recording | None) -> Findings:
        job = self.findings.job
        if data is None or (job is not None and data is job.data):
            return self.findings
        return self.findings.applied_to(data)

    def latents(self, data: Recording | None = None) -> pd.DataFrame:
        """One row per input row, in input order. By default, of the data that were fitted."""
        return self._on(data).latents()

    def steps(self, data: Recording | None = None) -> pd.DataFrame:
        """The latents at each tick of the clock or each time bin. Where steps are rows, this is `latents`."""
        findings = self._on(data)
        return findings.latents() if (timed := findings.timed_steps()) is None else timed

    def bouts(self, data: Recording | None = None) -> pd.DataFrame:
        """The start and stop of each run of one internal state."""
        if self.model.name != "irl":
            raise InputError(f"only irl has internal states to make bouts of, not {self.model.name}")
        return timing.state_bouts(*self._on(data).get_timeline())

    def resample(
        self, times: Any, subject: object = None, session: object = None, data: Recording | None = None
    ) -> pd.DataFrame:
        """The latents that held at each of your time stamps, in seconds on the recording's clock.

        Durations and dates are converted to seconds, as they are in a `time` column. Name the subject and session
        if several have clocks that overlap.
        """
        return timing.resample(*self._on(data).get_timeline(), times, subject, session)

    def plot(self, subject: object = None, session: object = None) -> Figure:
        """The overview figure of one unit, by default the first."""
        from matplotlib import pyplot

        from dynairl.report.style import styled

        with styled():
            return catalog.figures(self.model.name).overview(self.unit(subject, session), pyplot.figure())

    def simulate(self, subject: object = None, session: object = None, **options: Any) -> pd.DataFrame:
        """A table simulated from one unit's parameters. The options are those of `dynairl.simulate`."""
        from dynairl.api.simulation import simulate

        view = self.unit(subject, session)
        return simulate(view.model, parameters=view.model.generating(view.estimate), **options)

    def save(self, out: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write the output folder. A loaded fit has no data, and so writes no latents."""
        fingerprint = self.findings.result.job
        if self.findings.job is None and read_job_fingerprint(Path(out)) == fingerprint:
            return
        writers = create_fit_writers(self.findings)
        directory = OutputDirectory(Path(out), fingerprint, list(writers), overwrite, self.input_paths)
        with directory.claim():
            directory.write_files(writers)
