"""Tell the files that dynairl wrote in a directory from the user's own, by a manifest of their hashes."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from dynairl.api import catalog
from dynairl.errors import InputError
from dynairl.fitting.archive import load_result
from dynairl.fitting.protocol import Model
from dynairl.fitting.storage import atomically

ARCHIVE = "fit.npz"
REPORT = "report.html"
MANIFEST = ".dynairl.json"
# How the tables of a study begin, for a directory that has no manifest.
_STUDY_HEADERS = {
    "states.csv": (b"subject,state,shared_state,", b"subject,session,state,shared_state,"),
    "occupancy.csv": (b"cluster,role,units,",),
    "groups.csv": (b"parameter,group,other,",),
    "recovery.csv": (b"parameter,true,estimate,",),
    "coverage.csv": (b"parameter,count,true,",),
    "confusion.csv": (b"true,chosen,share",),
}
_MAX_WRITE_SECONDS = 60
_REPORT_FOOTER = b"<footer>dynairl "


def check_writable(directory: Path) -> None:
    nearest = next(path for path in (directory, *directory.absolute().parents) if os.path.exists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"cannot write to {directory}: {nearest} is not a writable folder")


def is_input(path: Path, input_paths: Iterable[Path]) -> bool:
    """Whether `path` is one of the inputs under any name, through a symbolic or a hard link too."""
    return path.exists() and any(input_path.exists() and path.samefile(input_path) for input_path in input_paths)


def check_not_input(path: Path, input_paths: Iterable[Path]) -> None:
    if is_input(path, input_paths):
        raise InputError(f"{path} is an input, and the results would replace it: choose another --out")


def list_fit_file_names(model: Model, is_sweep: bool, has_timed_steps: bool) -> list[str]:
    """The files that a fit of `model` writes."""
    tables = ["summary", "latents", "baselines", "sweep", *model.table_names]
    tables += ["selection", "restarts"] * is_sweep + ["steps"] * has_timed_steps + ["bouts"] * (model.name == "irl")
    return [*(f"{name}.csv" for name in tables), REPORT, ARCHIVE]


def hash_file(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def write_manifest(directory: Path, hashes: Mapping[str, list[str]]) -> None:
    """Record the hashes that each of our files may have. There are two while one result replaces another."""
    with atomically(directory / MANIFEST) as stream:
        stream.write(json.dumps(hashes, indent=1).encode())


def _recognize_files(directory: Path) -> list[str]:
    """Our files in a directory that has no manifest, as 0.2.0 left it, judged by the archive and by their content."""
    headers = dict(_STUDY_HEADERS)
    names = []
    try:
        result = load_result(directory / ARCHIVE, catalog.model_class)
        names.append(ARCHIVE)
        for name in list_fit_file_names(result.model, bool(result.grid), has_timed_steps=False)[:-2]:
            headers[name] = (b"subject,",)
        headers["steps.csv"] = tuple(b"subject,session,time," + latent for latent in (b"p_state_0,", b"q,", b"q_left,"))
    except InputError:
        pass
    # One job wrote the tables and then its archive or report, so a table that is newer than that has been edited.
    last_paths = [directory / name for name in (ARCHIVE, REPORT) if (directory / name).is_file()]
    job_end_time = last_paths[0].stat().st_mtime + _MAX_WRITE_SECONDS if last_paths else float("inf")
    for name, prefixes in headers.items():
        if (directory / name).is_file() and (directory / name).stat().st_mtime <= job_end_time:
            with (directory / name).open("rb") as stream:
                names += [name] * stream.readline(1000).startswith(prefixes)
    if (directory / REPORT).is_file() and _REPORT_FOOTER in (directory / REPORT).read_bytes():
        names.append(REPORT)
    return names


def find_owned_files(directory: Path) -> dict[str, str]:
    """The hash of each file that dynairl wrote in `directory` and that has not been changed since, by its name."""
    try:
        manifest = dict(json.loads((directory / MANIFEST).read_bytes()))
    except (OSError, ValueError, TypeError):
        manifest = None
    names = _recognize_files(directory) if manifest is None else list(manifest)
    # A name from a manifest is never a path, and a link is always the user's.
    paths = [directory / name for name in names if Path(name).name == name]
    hashes = {path.name: hash_file(path) for path in paths if path.is_file() and not path.is_symlink()}
    # Nobody edits an archive, so one that differs is damaged.
    return {
        name: file_hash
        for name, file_hash in hashes.items()
        if manifest is None or name == ARCHIVE or file_hash in manifest[name]
    }
