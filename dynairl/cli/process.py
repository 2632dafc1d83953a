"""Settings of the process that only a program, not a library, may choose. The user's own environment wins."""

import gc
import io
import logging
import os
import re
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn

import platformdirs

INTERRUPTED_STATUS = 130
RESUME_ADVICE = "Finished batches are kept: the same command resumes."
INTERRUPTED_MESSAGE = f"dynairl: interrupted. {RESUME_ADVICE}"
_CACHE_WARNING = re.compile(r"Error (?:reading|writing) persistent compilation cache entry for '([\w.-]+)'")


def _exit_interrupted(*_: object) -> NoReturn:
    print(INTERRUPTED_MESSAGE, file=sys.stderr, flush=True)
    os._exit(INTERRUPTED_STATUS)


@contextmanager
def exit_on_interrupt() -> Iterator[None]:
    """End the process at once on Ctrl-C, since extension modules swallow a `KeyboardInterrupt` while they load."""
    previous_handler = signal.signal(signal.SIGINT, _exit_interrupted)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous_handler)


def _handle_unraisable(unraisable: Any) -> None:
    """Python only prints an exception that is raised in a finaliser or a garbage collector's callback."""
    if issubclass(unraisable.exc_type, KeyboardInterrupt):
        _exit_interrupted()
    sys.__unraisablehook__(unraisable)


def _remove_torn_cache_entries() -> None:
    """JAX warns of an entry that a full disk cut short, but never replaces it. Removing it lets JAX write it anew."""
    show_warning = warnings.showwarning

    def handle_warning(message: Warning | str, *arguments: Any, **keywords: Any) -> None:
        match = _CACHE_WARNING.match(str(message))
        if match is None:
            return show_warning(message, *arguments, **keywords)
        # The warning names the program, but not which of its entries is torn.
        for path in Path(os.environ["JAX_COMPILATION_CACHE_DIR"]).glob(f"{match[1]}*-cache"):
            with suppress(OSError):
                path.unlink()

    warnings.filterwarnings("always", _CACHE_WARNING.pattern)
    warnings.showwarning = handle_warning


def _use_compilation_cache() -> None:
    cache_directory = platformdirs.user_cache_path("dynairl", appauthor=False)
    nearest = next((path for path in (cache_directory, *cache_directory.parents) if os.path.exists(path)), "")
    if os.path.isdir(nearest) and os.access(nearest, os.W_OK | os.X_OK):
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache_directory))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        _remove_torn_cache_entries()


def configure_process() -> None:
    _use_compilation_cache()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # Each core has a thread of its own already, and handing its tile on to another would move it out of the cache.
    os.environ.setdefault("JAX_CPU_ENABLE_ASYNC_DISPATCH", "false")
    # A lost scheduler gets one message, and not Dask's tracebacks too.
    logging.getLogger("distributed.client").disabled = True
    # matplotlib falls back to a temporary directory where the home directory is unusable, which needs no warning.
    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    sys.unraisablehook = _handle_unraisable
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Importing and tracing make many lasting objects, which frequent collections would only walk again.
    gc.set_threshold(200_000, 20, 20)
