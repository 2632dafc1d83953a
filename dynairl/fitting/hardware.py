"""What this machine has to run fits on."""

import math
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Any

import jax
from threadpoolctl import ThreadpoolController

from dynairl.errors import InputError, check_choice

# Tasks that share a GPU overlap their compilation and bookkeeping with each other's work on the device.
TASKS_PER_GPU = 4
_CPU_TILE_BYTES = 600 * 2**20
_CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")


def _read_cgroup_values(file_name: str, legacy_controller: str, legacy_file_name: str) -> list[list[str]]:
    """The fields of a limit's file in this process's control group and in each one above it, in cgroup v2 or v1."""
    try:
        memberships = [line.split(":", 2) for line in _CGROUP_MEMBERSHIP.read_text().splitlines()]
    except OSError:
        return []
    values = []
    for _, controllers, group in memberships:
        if controllers and legacy_controller not in controllers.split(","):
            continue
        relative_path = Path(group.lstrip("/"))
        for directory in (relative_path, *relative_path.parents):
            with suppress(OSError):
                path = _CGROUP_ROOT / controllers / directory / (legacy_file_name if controllers else file_name)
                period = path.with_name("cpu.cfs_period_us")
                values.append(path.read_text().split() + (period.read_text().split() if period.exists() else []))
    return values


def _read_count(variable: str) -> int:
    """An environment variable that holds a count, and 0 if it is unset or holds anything else."""
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else 0


@cache
def _get_core_limit() -> float:
    quotas = _read_cgroup_values("cpu.max", "cpu", "cpu.cfs_quota_us")
    limits = [math.ceil(int(quota) / int(period)) for quota, period, *_ in quotas if quota.isdecimal()]
    return min([*limits, _read_count("SLURM_CPUS_PER_TASK") or _read_count("SLURM_CPUS_ON_NODE") or math.inf])


def cores() -> int:
    """The cores that this process may use, within its affinity, its container's quota and its SLURM allocation."""
    available_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return int(min(available_count, _get_core_limit()))


@cache
def host_bytes() -> int:
    """The memory that this process may use, within its container's limit and its SLURM allocation."""
    # Windows has no sysconf, and gets a modest guess.
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 16 * 2**30]
    cgroup_values = _read_cgroup_values("memory.max", "memory", "memory.limit_in_bytes")
    limits += [int(fields[0]) for fields in cgroup_values if fields[0].isdecimal()]
    slurm_mebibytes = _read_count("SLURM_MEM_PER_NODE") or _read_count("SLURM_MEM_PER_CPU") * cores()
    return min(limits + [slurm_mebibytes * 2**20] * bool(slurm_mebibytes))


@cache
def core_pool() -> ThreadPoolExecutor:
    """A thread for each core. Compiled code releases the interpreter's lock, and threads share one compilation."""
    return ThreadPoolExecutor(cores(), "dynairl-tile")


_thread_pools = cache(ThreadpoolController)


class _SerialAlgebra:
    """Keep NumPy's linear algebra on its caller's thread. Tasks that share its pool slow each other down tenfold.

    The limit is the whole process's, so the last of overlapping users lifts it.
    """

    def __init__(self) -> None:
        self._lock, self._users, self._limit = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._limit.enter_context(_thread_pools().limit(limits=1, user_api="blas"))
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._limit.close()


serial_algebra = _SerialAlgebra()


def cpu() -> Any:
    return jax.local_devices(backend="cpu")[0]


def gpus(device: str) -> list[Any]:
    """The local GPUs that the `device` option lets a fit use."""
    check_choice("device", device, ("auto", "cpu", "gpu"))
    found = [] if device == "cpu" else [each for each in jax.local_devices() if each.platform == "gpu"]
    if device == "gpu" and not found:
        raise InputError("device is 'gpu', but JAX finds none: install the extra 'cuda'")
    return found


def tile_bytes(device: Any) -> int:
    """How much memory one tile of fits may take on `device`."""
    if device.platform == "cpu":
        # Each core holds a tile, and the rest of the memory is left for the data and the results.
        return min(_CPU_TILE_BYTES, host_bytes() // (4 * cores()))
    return device.memory_stats()["bytes_limit"] // (2 * TASKS_PER_GPU)
