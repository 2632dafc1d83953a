"""The entry point: set the process up, run one command, and turn failures into one message."""

import gc
import re
import sys
from contextlib import nullcontext

from dynairl.cli import process
from dynairl.cli.parser import parse
from dynairl.errors import InputError

# How XLA, the dynamic loader and the threading module report that memory has run out.
_OUT_OF_MEMORY = re.compile(
    "RESOURCE_EXHAUSTED|out of memory|bad_alloc|cannot allocate memory|failed to map segment|can't start new thread",
    re.IGNORECASE,
)


def _run_command(arguments: list[str], owns_process: bool) -> None:
    with process.exit_on_interrupt() if owns_process else nullcontext():
        given = parse(arguments)
        if given.pop("version", False):
            from importlib.metadata import version

            return print(version("dynairl"))
        command = given.pop("command")
        if not command:
            return None
        from dynairl.cli import commands

    getattr(commands, command)(given)


def _list_causes(error: BaseException | None) -> list[BaseException]:
    return [] if error is None else [error, *_list_causes(error.__cause__ or error.__context__)]


def run(arguments: list[str], owns_process: bool = False) -> int:
    """Run a command and return its exit status."""
    try:
        _run_command(arguments, owns_process)
    except InputError as error:
        print(f"dynairl: {error}", file=sys.stderr)
        return 2
    except (Exception, KeyboardInterrupt) as error:
        # A module that is interrupted, or runs out of memory, while it loads raises an ImportError in its place.
        causes = _list_causes(error)
        if any(isinstance(cause, KeyboardInterrupt) for cause in causes):
            print(process.INTERRUPTED_MESSAGE, file=sys.stderr)
            return process.INTERRUPTED_STATUS
        if any(isinstance(cause, MemoryError) or _OUT_OF_MEMORY.search(str(cause)) for cause in causes):
            print(f"dynairl: out of memory. {process.RESUME_ADVICE}", file=sys.stderr)
        elif isinstance(error, OSError):
            print(f"dynairl: {error}. {process.RESUME_ADVICE}", file=sys.stderr)
        else:
            raise
        return 1
    return 0


def main() -> None:
    with process.exit_on_interrupt():
        process.configure_process()
    status = run(sys.argv[1:], owns_process=True)
    gc.freeze()
    sys.exit(status)
