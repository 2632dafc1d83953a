import os
import tempfile
from pathlib import Path

# Workers and subprocesses share their compilations.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", tempfile.mkdtemp(prefix="dynairl-tests-"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.05")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ["MPLBACKEND"] = "agg"

import jax
import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=20, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def real():
    """The path of a real recording, or a skip."""

    def find(name):
        if not (DATA / name).exists():
            pytest.skip(f"../shared/data/{name} is not here")
        return DATA / name

    return find


@pytest.fixture(autouse=True, scope="module")
def limit_memory_maps():
    """Each compiled program holds memory maps, and Linux aborts a process that has more than 65,530."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 35_000:
        jax.clear_caches()


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def command(capsys):
    """Run a command in this process: its status, output and error output."""
    from dynairl.cli.main import run

    def call(*arguments):
        status = run([str(argument) for argument in arguments])
        return (status, *capsys.readouterr())

    return call


@pytest.fixture
def compilations():
    """A list that grows whenever JAX lowers a program."""
    seen = []

    def listener(event, *_, **__):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            seen.append(event)

    jax.monitoring.register_event_duration_secs_listener(listener)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listener)
