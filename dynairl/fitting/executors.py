"""Run tasks on this machine's cores and GPUs, or on a Dask cluster."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from importlib.metadata import version
from itertools import islice
from queue import SimpleQueue
from typing import Any

from dynairl.errors import InputError
from dynairl.fitting import hardware
from dynairl.fitting.task import Cell, Outcome, Task, run_task

Outcomes = dict[Cell, Outcome]
# Called with a task's index and the share of it that is done.
Report = Callable[[int, float], None]
_CONNECT_SECONDS = _QUIET_SECONDS = 5
_TASKS_IN_FLIGHT = 2000


def run_locally(tasks: list[Task], report: Report, keep: Callable[[Outcomes], None]) -> None:
    """Run tasks on every core and GPU, passing each one's outcomes to `keep` as it ends."""
    gpus = hardware.gpus(tasks[0].device) if any(task.wants_gpu() for task in tasks) else []
    slots: SimpleQueue[Any] = SimpleQueue()
    for gpu in gpus * hardware.TASKS_PER_GPU:
        slots.put(gpu)
    stop = threading.Event()

    def run(index: int) -> None:
        def tick(share: float) -> None:
            if stop.is_set():
                raise CancelledError
            report(index, share)

        gpu = slots.get() if gpus and tasks[index].wants_gpu() else None
        try:
            tick(0)
            keep(run_task(tasks[index], gpu, tick))
            report(index, 1)
        finally:
            if gpu is not None:
                slots.put(gpu)

    with hardware.serial_algebra:
        if len(tasks) == 1:
            return run(0)
        pool = ThreadPoolExecutor(max(hardware.cores(), slots.qsize()), "dynairl-task")
        try:
            for future in as_completed([pool.submit(run, index) for index in range(len(tasks))]):
                future.result()
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)


def _run_on_worker(task: Task, expected_version: str) -> Outcomes:
    if version("dynairl") != expected_version:
        raise InputError(f"a worker has dynairl {version('dynairl')}, but this machine has {expected_version}")
    gpus = hardware.gpus(task.device) if task.wants_gpu() else []
    with hardware.serial_algebra:
        return run_task(task, gpus[0] if gpus else None)


@contextmanager
def connect(scheduler: Any) -> Iterator[Any]:
    """The Dask client of an address. A client, or None, is passed through and left open."""
    if not isinstance(scheduler, str):
        if scheduler is not None and not hasattr(scheduler, "submit"):
            raise InputError(f"scheduler must be an address or a Dask client, not {scheduler!r}")
        yield scheduler
        return
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--scheduler needs Dask: install dynairl with the extra 'cluster'") from None
    try:
        client = Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {scheduler!r}: {error}") from None
    with client:
        yield client


def _next_finished(client: Any, finished: Any) -> Any:
    """Wait for a task. Workers may be queued for hours, which without a word would look like a hang."""
    due, staffed = time.monotonic() + _QUIET_SECONDS, True
    while not finished.has_ready():
        time.sleep(0.01)
        if staffed and time.monotonic() > due:
            due += _QUIET_SECONDS
            if not (staffed := bool(client.nthreads())):
                logging.getLogger("dynairl").warning("Waiting for workers: the Dask scheduler has none.")
    return next(finished)


def run_on_cluster(client: Any, tasks: list[Task], report: Report, keep: Callable[[Outcomes], None]) -> None:
    """Run tasks on a cluster. Each carries its own data, and Dask reruns those of a lost worker."""
    import distributed

    waiting, running = enumerate(tasks), {}
    finished = distributed.as_completed(loop=client.loop)

    def submit(count: int) -> None:
        for index, task in islice(waiting, count):
            future = client.submit(_run_on_worker, task, version("dynairl"), pure=False)
            running[future] = index
            finished.add(future)

    try:
        submit(_TASKS_IN_FLIGHT)
        while running:
            future = _next_finished(client, finished)
            keep(future.result())
            report(running.pop(future), 1)
            submit(1)
    except distributed.KilledWorker:
        raise ConnectionError("one batch lost worker after worker, perhaps for want of memory") from None
    except CancelledError:
        raise ConnectionError("the Dask scheduler was lost, or cancelled the job") from None
    finally:
        if running and client.status == "running":
            client.cancel(list(running))
