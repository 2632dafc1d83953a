"""Fit a model, load a fit, or set one up to run by hand."""

import os
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dynairl.api import catalog
from dynairl.api.file_ownership import ARCHIVE, list_fit_file_names
from dynairl.api.output_directory import OutputDirectory
from dynairl.api.results import Fit, create_fit_writers
from dynairl.data.recording import Recording
from dynairl.errors import InputError, check_count
from dynairl.fitting.archive import load_result
from dynairl.fitting.driver import Execution, run_job
from dynairl.fitting.findings import Findings
from dynairl.fitting.job import prepare
from dynairl.fitting.options import Options
from dynairl.fitting.protocol import Batch, Model, State, take
from dynairl.kernels.hmm import default_chunk

Folder = str | os.PathLike[str]


def _shard(shard: tuple[int, int] | None, out: Folder | None) -> tuple[int, int] | None:
    if shard is None:
        return None
    if out is None:
        raise InputError("a shard needs an output folder to leave its batches in")
    if np.shape(shard) != (2,):
        raise InputError(f"shard must be a pair (I, N), not {shard!r}")
    check_count("the N of shard I/N", shard[1], 1, 1_000_000)
    check_count("the I of shard I/N", shard[0], 0, shard[1])
    # Job arrays count from 0 or from 1, so shard N is shard 0.
    return shard[0] % shard[1], shard[1]


def fit(
    model: Model,
    data: Recording,
    *,
    grid: Mapping[str, Any] | None = None,
    per: str = "subject",
    restarts: int | None = None,
    seed: int | Iterable[int] = 0,
    test: float = 0.0,
    validation: float = 0.2,
    folds: int | None = None,
    fix: Mapping[str, Any] | None = None,
    pool: bool = False,
    out: Folder | None = None,
    overwrite: bool = False,
    device: str = "auto",
    scheduler: Any = None,
    shard: tuple[int, int] | None = None,
    progress: bool | None = None,
    **settings: Any,
) -> Fit:
    """Fit a model, or sweep it, and return a `Fit`.

    Args:
        model: What to fit, such as `SwitchingIRL(maze)` or `QLearning()`.
        data: What a reader such as `read_paths` or `read_trials` returned.
        grid: Lists of values by setting. Validation data choose one combination for each unit.
        per: What gets its own parameters: "subject", "session" or "all".
        restarts: Starting points for each setting and seed. The model has a default.
        seed: A seed, or several, each of which adds its own restarts.
        test: The last fraction of each unit's steps, kept out of all fitting and then scored.
        validation: The last fraction of the training steps, which chooses among settings.
        folds: Choose by this many blocked folds instead.
        fix: Parameters to hold, by name.
        pool: Shrink a Q model's units toward each other, by empirical Bayes.
        out: A folder to save in. Finished batches are kept there, so the same call resumes.
        overwrite: Allow `out` to hold another job's results, and replace them.
        device: "auto" uses GPUs for work large enough to gain from them; or "cpu", or "gpu".
        scheduler: A Dask client, or the address of a scheduler.
        shard: (I, N) runs one of N shares into `out` and returns None. The same call without it merges them.
        progress: Whether to show a bar. By default, in a terminal or notebook.
        **settings: Options of the model to change first, such as `optimizer` and `learning_rate`.
    """
    if not isinstance(model, Model):
        raise InputError(f"the model must be one such as SwitchingIRL(maze) or QLearning(), not {model!r}")
    settings |= {"fixed": getattr(model, "fixed", {}) | dict(fix)} if fix else {}
    model = model.replace(**settings) if settings else model
    seeds = tuple(seed) if isinstance(seed, Iterable) else (seed,)
    options = Options(model.search.restarts if restarts is None else restarts, per, seeds, test, validation, folds)
    job, shard = prepare(model, data, grid, options), _shard(shard, out)
    if pool:
        from dynairl.analysis.pooling import pooled

        job = pooled(job, Execution(device))
    if out is None:
        result = run_job(job, Execution(device, scheduler, None, None, progress))
        assert result is not None
        return Fit(Findings(result, job))
    file_names = list_fit_file_names(job.model, bool(job.grid), job.encoded.times is not None)
    directory = OutputDirectory(Path(out), job.fingerprint, file_names, overwrite, job.input_paths)
    # Shards only add batches of their own, and so share the directory.
    with directory.claim() if shard is None else nullcontext(directory.check()) as held_fingerprint:
        if held_fingerprint == job.fingerprint:
            result = replace(load(out).findings.result, model=job.model)
        else:
            checkpoints = directory.get_checkpoints(held_fingerprint)
            result = run_job(job, Execution(device, scheduler, shard, checkpoints, progress))
        if result is None or shard is not None:
            return None  # pyright: ignore[reportReturnType]  # Only a shard has no fit to give.
        fitted = Fit(Findings(result, job))
        directory.write_files(create_fit_writers(fitted.findings))
        return fitted


def load(path: Folder, **code: Any) -> Fit:
    """Load a fit from its output folder, or from its `fit.npz`.

    Code is not saved, so pass your own `rule=` or `network=` again to use it.
    """
    path = Path(path)
    if path.is_dir() and not (path / ARCHIVE).exists():
        raise InputError(f"{path} holds no finished fit: it has no {ARCHIVE}")
    archive_path = path / ARCHIVE if path.is_dir() else path
    result = load_result(archive_path, catalog.model_class)
    return Fit(Findings(replace(result, model=result.model.replace(**code)), None), (archive_path.resolve(),))


def opened(source: Fit | Folder) -> Fit:
    return source if isinstance(source, Fit) else load(source)


def start(model: Model, data: Recording, seed: int = 0) -> tuple[Any, State, Batch]:
    """The model as the data settle it, a random first state and all the data as a batch, for your own loop.

    Their arrays are JAX's, in its default precision.
    """
    job = prepare(model, data, None, Options(1, per="all", seeds=(seed,)))
    steps = job.units[0].training
    state = take(job.model.begin(job.model.initialize(steps, np.random.default_rng(seed), 1)), 0)
    batch = Batch(job.model.columns(steps), steps.start, steps.scored, chunk=default_chunk())
    return job.model, *jax.tree.map(jnp.asarray, (state, batch))
