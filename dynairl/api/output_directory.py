"""An output directory: one job owns it at a time, and replaces only what dynairl wrote, whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import filelock
import pandas as pd

from dynairl.api import file_ownership
from dynairl.api.file_ownership import ARCHIVE, REPORT
from dynairl.api.table_writers import Writer, create_csv_writers
from dynairl.data.recording import digest
from dynairl.errors import InputError
from dynairl.fitting.checkpoints import Checkpoints
from dynairl.fitting.storage import read_record

BATCHES = ".batches"
_LOCK = ".dynairl.lock"
# Stand for the fingerprint of a directory with no results, and of one with results but no readable archive.
_VACANT = "vacant"
_UNKNOWN = "unknown"
_STUDY = "study"


def read_job_fingerprint(directory: Path) -> str:
    """That of the job whose finished result `directory` holds."""
    try:
        return str(read_record(directory / ARCHIVE).get("job"))
    except InputError:
        return _UNKNOWN if file_ownership.find_owned_files(directory) else _VACANT


@dataclass(frozen=True)
class OutputDirectory:
    """Where the job with this `fingerprint` writes `file_names`. It replaces none of `input_paths`."""

    path: Path
    fingerprint: str
    file_names: Collection[str]
    overwrite: bool
    input_paths: Collection[Path] = ()

    def get_checkpoints(self, replaced_fingerprint: str) -> Checkpoints:
        """This job's batches. They are named for the result that it may replace, so that it resumes over no other."""
        # Either fingerprint may come from a saved fit, and so is no safe part of a path.
        directory_name, label = (digest([name])[:16] for name in (self.fingerprint, replaced_fingerprint))
        return Checkpoints(self.path / BATCHES / directory_name, label)

    def _check_files(self, file_names: Collection[str]) -> dict[str, str]:
        """Refuse to replace an input or a file of the user's. Gives the hashes of our own files."""
        owned_files = file_ownership.find_owned_files(self.path)
        for name in file_names:
            file_ownership.check_not_input(self.path / name, self.input_paths)
            if os.path.lexists(self.path / name) and name not in owned_files:
                raise InputError(
                    f"{self.path} already holds {name}, which dynairl did not write or which was changed since, and "
                    "which the results would replace: move that file, or choose another --out"
                )
        return owned_files

    def check(self) -> str:
        """Refuse a directory that holds anything that this job may not replace. Gives the fingerprint that it holds."""
        file_ownership.check_writable(self.path)
        if self.fingerprint == _STUDY and (self.path / ARCHIVE).exists():
            raise InputError(f"{self.path} holds a fit, which these results would replace: choose another --out")
        owned_files = self._check_files(self.file_names)
        held_fingerprint = read_job_fingerprint(self.path)
        checkpoints = self.get_checkpoints(held_fingerprint)
        if self.overwrite or held_fingerprint == self.fingerprint or checkpoints.begun:
            return held_fingerprint
        cause = "other data, options or version of dynairl: choose another --out, or pass --overwrite"
        if owned_files:
            raise InputError(f"{self.path} already holds {min(owned_files)} from {cause}")
        if any(path != checkpoints.folder for path in (self.path / BATCHES).glob("*")):
            raise InputError(f"{self.path} holds an unfinished job with {cause}")
        return held_fingerprint

    @contextmanager
    def claim(self) -> Iterator[str]:
        """Lock the directory and `check` it. If nothing is written meanwhile, nothing is left behind."""
        file_ownership.check_writable(self.path)
        new_directories = [path for path in (self.path, *self.path.absolute().parents) if not os.path.exists(path)]
        self.path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.path / _LOCK)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(f"another job is writing to {self.path}: wait for it, or choose another --out") from None
        try:
            yield self.check()
        finally:
            # filelock notices a lock file that was unlinked under it. Windows removes its own on release.
            with suppress(OSError):
                (self.path / _LOCK).unlink()
            lock.release()
            with suppress(OSError):
                for directory in new_directories:
                    directory.rmdir()

    def write_files(self, writers: Mapping[str, Writer]) -> None:
        """Write all files aside, then move them in. The archive comes last, so that it marks a finished directory."""
        checkpoints = self.get_checkpoints(_UNKNOWN)
        checkpoints.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=checkpoints.folder) as staging_directory:
            new_hashes = {}
            for name, write in writers.items():
                write(Path(staging_directory, name))
                new_hashes[name] = [file_ownership.hash_file(Path(staging_directory, name))]
            owned_files = self._check_files(writers)
            # If what follows is cut short, the files that it leaves are this job's to replace.
            (checkpoints.folder / f"{checkpoints.label}.moving").touch()
            both_hashes = {name: [file_hash, *new_hashes.get(name, [])] for name, file_hash in owned_files.items()}
            file_ownership.write_manifest(self.path, new_hashes | both_hashes)
            for name in sorted(owned_files, key=lambda name: name != ARCHIVE):
                is_stale = name not in writers or (
                    name == ARCHIVE and read_job_fingerprint(self.path) != self.fingerprint
                )
                if is_stale and not file_ownership.is_input(self.path / name, self.input_paths):
                    (self.path / name).unlink()
            for name in sorted(writers, key=lambda name: name == ARCHIVE):
                Path(staging_directory, name).replace(self.path / name)
            file_ownership.write_manifest(self.path, new_hashes)
        shutil.rmtree(self.path / BATCHES if self.overwrite else checkpoints.folder, ignore_errors=True)
        with suppress(OSError):  # Another job's batches stay.
            (self.path / BATCHES).rmdir()


StudyWriter = Callable[[Mapping[str, pd.DataFrame], Callable[[], str]], None]


@contextmanager
def claim_study_directory(
    out: str | os.PathLike[str] | None, table_names: Collection[str], overwrite: bool, input_paths: Collection[Path]
) -> Iterator[StudyWriter]:
    """A function that writes a study's tables and the page that it is given; it does nothing without `out`."""
    if out is None:
        yield lambda tables, render_page: None
        return
    directory = OutputDirectory(
        Path(out), _STUDY, [*(f"{name}.csv" for name in table_names), REPORT], overwrite, input_paths
    )

    def write_study(tables: Mapping[str, pd.DataFrame], render_page: Callable[[], str]) -> None:
        directory.write_files(
            create_csv_writers(tables) | {REPORT: lambda path: path.write_text(render_page(), "utf-8")}
        )

    with directory.claim():
        yield write_study
