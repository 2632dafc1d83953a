"""The command under a damaged cache, an unusable home directory, an interrupt, and limits on memory and cores."""

import os
import subprocess
import sys

import pytest

from dynairl.fitting import hardware

RUN_MAIN = "import dynairl.cli.main as m; m.main()"


def run_python(script, *arguments, **environment):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("JAX_", "XDG_"))}
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(command, env=inherited | environment, capture_output=True, text=True, check=False)


def test_torn_cache_entry_is_rewritten(tmp_path):
    def simulate():
        arguments = "simulate", "q", "--steps", 5, "--out", tmp_path / "trials.csv", "--overwrite"
        return run_python(RUN_MAIN, *arguments, XDG_CACHE_HOME=str(tmp_path))

    simulate()
    entries = list(tmp_path.glob("dynairl/*-cache"))
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:100])
    result = simulate()
    assert (result.returncode, result.stderr) == (0, "")
    assert entries
    assert all(entry.stat().st_size > 100 for entry in entries)


def test_unusable_home_directory(tmp_path):
    (tmp_path / "home").touch()
    result = run_python(RUN_MAIN, "simulate", "q", "--out", tmp_path / "trials.csv", HOME=str(tmp_path / "home"))
    assert (result.returncode, result.stderr) == (0, "")


def test_interrupt_that_an_import_swallows_still_stops(tmp_path):
    script = f"""
import os, signal, sys
class InterruptingFinder:
    def find_spec(self, name, *_):
        if name == "pandas":
            try:
                os.kill(os.getpid(), signal.SIGINT)
                sum(range(1000))
            except KeyboardInterrupt:
                pass
sys.meta_path.insert(0, InterruptingFinder())
{RUN_MAIN}"""
    result = run_python(script, "simulate", "q", "--out", tmp_path / "trials.csv")
    assert (result.returncode, result.stderr.count("\n")) == (130, 1)
    assert not (tmp_path / "trials.csv").exists()


@pytest.mark.parametrize(
    "error", [MemoryError(), RuntimeError("RESOURCE_EXHAUSTED: Out of memory"), ImportError("failed to map segment")]
)
def test_lack_of_memory_gets_one_message(error, command, monkeypatch):
    def fail(_):
        raise error

    monkeypatch.setattr("dynairl.cli.commands.demo", fail)
    status, _, message = command("demo")
    assert (status, message.count("\n"), "out of memory" in message) == (1, 1, True)


@pytest.mark.parametrize(
    ("membership", "files", "environment"),
    [
        ("0::/job/step", {"job/memory.max": str(2**30), "job/step/memory.max": "max", "job/cpu.max": "150 100"}, {}),
        (
            "4:memory:/job\n3:cpu,cpuacct:/job",
            {
                "memory/job/memory.limit_in_bytes": str(2**30),
                "cpu,cpuacct/job/cpu.cfs_quota_us": "200",
                "cpu,cpuacct/job/cpu.cfs_period_us": "100",
            },
            {},
        ),
        ("0::/", {"cpu.max": "max 100"}, {"SLURM_CPUS_PER_TASK": "2", "SLURM_MEM_PER_CPU": "512"}),
    ],
)
def test_tiles_fit_the_jobs_limits(membership, files, environment, tmp_path, monkeypatch, request):
    for name, text in (files | {"cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(hardware, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(hardware, "_CGROUP_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    for cached in (hardware.host_bytes, hardware._get_core_limit):
        cached.cache_clear()
        request.addfinalizer(cached.cache_clear)
    assert (hardware.cores(), hardware.host_bytes(), hardware.tile_bytes(hardware.cpu())) == (2, 2**30, 2**27)
