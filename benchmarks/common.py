"""Timing, pinning and printing for the benchmarks. Each script compares things within one run."""

import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

DATA = Path(os.environ.get("DYNAIRL_DATA", Path(__file__).parents[2] / "shared" / "data"))
CORES = sorted(os.sched_getaffinity(0))


def need(*parts: str) -> Path:
    """A real recording, without which the benchmark is skipped."""
    if not (path := DATA.joinpath(*parts)).exists():
        print(f"skipped: {path} is missing (set DYNAIRL_DATA)")
        sys.exit(0)
    return path


def pin(cores: int = 1) -> None:
    """Keep this process and its children on some cores. Call it before JAX or NumPy starts its threads."""
    os.sched_setaffinity(0, CORES[:cores])


def best_of(repeats: int, function: Callable[[], Any]) -> float:
    """The shortest of several calls, in seconds, after one call that compiles."""
    function()
    return min(timed(function)[0] for _ in range(repeats))


def timed(function: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


class Run(NamedTuple):
    seconds: float
    gigabytes: float
    out: Path


class Workspace(tempfile.TemporaryDirectory):
    """Scratch folders, and a compilation cache that starts empty."""

    def __enter__(self) -> Any:
        return self

    def path(self, name: str) -> Path:
        return Path(self.name, name)

    def forget_compilations(self) -> None:
        shutil.rmtree(self.path("cache"), ignore_errors=True)

    def python(self, *arguments: object, cores: int | None = None) -> Run:
        """Run Python in a new process, and measure its time and peak memory."""
        pinning = [] if cores is None else ["taskset", "-c", ",".join(map(str, CORES[:cores]))]
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(self.path("cache"))}
        start = time.perf_counter()
        process = subprocess.Popen(
            [*pinning, sys.executable, *map(str, arguments)], env=environment, stdout=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise RuntimeError(f"{arguments} failed")
        return Run(time.perf_counter() - start, usage.ru_maxrss / 2**20, Path(self.name))

    def dynairl(self, *arguments: object, cores: int | None = None) -> Run:
        """Run a command into a fresh folder."""
        out = Path(tempfile.mkdtemp(dir=self.name))
        return self.python("-m", "dynairl", *arguments, "--out", out, cores=cores)._replace(out=out)


def describe(*packages: str) -> None:
    processor = next(
        (line.split(":")[1].strip() for line in Path("/proc/cpuinfo").read_text().splitlines() if "model name" in line),
        "?",
    )
    versions = ", ".join(f"{name} {version(name)}" for name in ("jax", *packages))
    print(f"{processor}, {len(os.sched_getaffinity(0))} core(s), Python {platform.python_version()}, {versions}\n")


def row(*cells: Any) -> None:
    """One row of a Markdown table."""
    print(
        "| "
        + " | ".join(
            f"{cell:,.0f}"
            if isinstance(cell, float) and abs(cell) >= 100
            else f"{cell:.3g}"
            if isinstance(cell, float)
            else str(cell)
            for cell in cells
        )
        + " |",
        flush=True,
    )


def header(*names: str) -> None:
    print()
    row(*names)
    row(*["---"] * len(names))
