"""Every model through the command line and through Python, at three sizes; and the readers. Takes about 15 minutes."""

import json
import sys
from pathlib import Path

from common import Workspace, best_of, describe, header, row, timed

# Each model's options, and the length of its small input. The usual one is five times that, and the large fifty.
CASES = {
    "irl": (["--maze", "grid:6x6"], 1500),
    "q": ([], 500),
    "q-ssm": ([], 500),
    "lick": ([], 10_000),
    "poisson-rl": ([], 10_000),
    "rl-ddm": ([], 300),
    "glm": ([], 10_000),
    "lds": ([], 1000),
}
SEED = 2027


def phases(result: Path, name: str, source: str, *flags: str) -> None:
    """In a new process: the seconds that each phase takes through Python."""

    def imports() -> None:
        import dynairl.api.fitting
        import dynairl.report.page  # noqa: F401

    found = {"import": timed(imports)[0]}
    import dynairl as dr
    from dynairl.api import catalog

    model = dr.SwitchingIRL(dr.read_maze(flags[1])) if flags else catalog.model_class(name)()
    found["read"], data = timed(lambda: catalog.read_for(model, source))
    first, (found["fit"], fit) = timed(lambda: dr.fit(model, data).latents())[0], timed(lambda: dr.fit(model, data))
    found["fit"] += timed(fit.latents)[0]
    found |= {
        "compile": first - found["fit"],
        "report": timed(lambda: fit.save(result.with_suffix(".out"), overwrite=True))[0],
    }
    result.write_text(json.dumps(found))


def measure(space: Workspace, name: str, flags: list[str], steps: int) -> None:
    source, other, result = (space.path(each) for each in ("data.csv", "other.csv", "phases.json"))
    for seed, path in enumerate((source, other), SEED):
        space.python(
            "-m", "dynairl", "simulate", name, *flags, "--steps", steps, "--seed", seed, "--out", path, "--overwrite"
        )
    space.forget_compilations()
    space.python(__file__, "phases", result, name, source, *flags)
    space.forget_compilations()
    cold, warm = (space.dynairl("fit", name, path, *flags) for path in (other, source))
    found = json.loads(result.read_text())
    row(
        " ".join([name, *flags[1:]]),
        f"{steps:,}",
        *(f"{found[key]:.2f}" for key in ("import", "read", "compile", "fit", "report")),
        f"{cold.seconds:.1f}",
        f"{warm.seconds:.2f}",
        f"{max(cold.gigabytes, warm.gigabytes):.2f}",
    )


def models(*factors: int) -> None:
    header(
        "model",
        "steps",
        "import",
        "read",
        "compile",
        "fit",
        "write and report",
        "command, cold",
        "command, warm",
        "peak GB",
    )
    with Workspace() as space:
        for name, (flags, steps) in CASES.items():
            for factor in factors or (1, 5, 50):
                measure(space, name, flags, factor * steps)
        baseline = min(space.python("-c", "import jax, pandas, matplotlib.pyplot").seconds for _ in range(5))
        print(
            f"\nImporting jax, pandas and matplotlib.pyplot: {baseline:.2f} s. dynairl --help: "
            f"{space.python('-m', 'dynairl', '--help').seconds:.2f} s."
        )


def extremes() -> None:
    header("irl --no-habits, 8 restarts", "steps", "command, cold", "peak GB")
    with Workspace() as space:
        for maze, steps, sessions in ("grid:100x100", 1000, 100), ("labyrinth", 1_000_000, 1):
            space.python(
                "-m",
                "dynairl",
                "simulate",
                "irl",
                "--maze",
                maze,
                "--steps",
                steps,
                "--sessions",
                sessions,
                "--out",
                source := space.path(f"{steps}.csv"),
            )
            run = space.dynairl("fit", "irl", source, "--maze", maze, "--no-habits", "--restarts", 8)
            row(maze, f"{steps * sessions:,}", run.seconds, run.gigabytes)


def read_twice(path: Path, kind: str, rows: int) -> None:
    """Write a table, and beside it the seconds that pandas and dynairl take to read it."""
    import numpy as np
    import pandas as pd

    import dynairl as dr

    random, index = np.random.default_rng(0), np.arange(rows)
    ids = {"subject": np.char.add("mouse", (index * 10 // rows).astype(str)), "session": index // 5000}
    columns = {
        "paths": {"location": random.integers(127, size=rows), "time": index / 8},
        "trials": {"choice": random.integers(2, size=rows), "reward": random.integers(2, size=rows)},
        "events": {"time": index / 8, "event": random.choice(["go_cue", "lick_left", "lick_right"], rows)},
    }
    pd.DataFrame(ids | columns[kind]).to_csv(path, index=False)
    reader, arguments = getattr(dr, f"read_{kind}"), [dr.labyrinth()] * (kind == "paths")
    seconds = best_of(2, lambda: pd.read_csv(path)), best_of(2, lambda: reader(path, *arguments))
    path.with_suffix(".json").write_text(json.dumps(seconds))


def reading() -> None:
    header("table", "rows", "read_csv, s", "dynairl, s", "ratio", "read_csv, peak GB", "dynairl, peak GB")
    with Workspace() as space:
        for rows in 10**6, 10**7:
            for kind, more in ("paths", ", dr.labyrinth()"), ("trials", ""), ("events", ""):
                # A child's peak memory starts from its parent's, so this process holds no table.
                space.python(__file__, "read_twice", path := space.path("table.csv"), kind, rows)
                bare, ours = json.loads(path.with_suffix(".json").read_text())
                calls = (
                    f"import pandas; pandas.read_csv({str(path)!r})",
                    f"import dynairl as dr; dr.read_{kind}({str(path)!r}{more})",
                )
                row(kind, f"{rows:,}", bare, ours, ours / bare, *(space.python("-c", call).gigabytes for call in calls))


if __name__ == "__main__":
    if sys.argv[1:2] == ["phases"]:
        phases(Path(sys.argv[2]), *sys.argv[3:])
    elif sys.argv[1:2] == ["read_twice"]:
        read_twice(Path(sys.argv[2]), sys.argv[3], int(sys.argv[4]))
    else:
        describe()
        sections = {"models": models, "small": lambda: models(1), "extremes": extremes, "reading": reading}
        for section in sys.argv[1:] or ["models", "extremes", "reading"]:
            sections[section]()
