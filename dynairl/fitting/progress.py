"""A progress bar with the time remaining."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from dynairl.fitting.executors import Report


@contextmanager
def progress_bar(description: str, weights: list[int], show: bool | None) -> Iterator[Report]:
    """Follow tasks of these sizes. By default the bar shows in a terminal or a notebook, and not in a log."""
    in_notebook = "ipykernel" in sys.modules and sys.modules["IPython"].get_ipython() is not None
    if not (show or (show is None and (sys.stderr.isatty() or in_notebook))):
        yield lambda index, share: None
        return
    from rich.console import Console
    from rich.progress import Progress, TimeElapsedColumn

    done = [0.0] * len(weights)
    columns = *Progress.get_default_columns(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), speed_estimate_period=600) as progress:
        bar = progress.add_task(description, total=sum(weights))

        def report(index: int, share: float) -> None:
            progress.advance(bar, (share - done[index]) * weights[index])
            done[index] = share

        yield report
