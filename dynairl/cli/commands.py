"""Each command, as a call of the library with the options that were given."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

import dynairl as dr
from dynairl.api import catalog
from dynairl.api.fitting import load
from dynairl.api.table_writers import check_table_path, write_table
from dynairl.cli import options, values
from dynairl.errors import InputError
from dynairl.report.tables import brief

Given = dict[str, Any]
_SHOWN_ROWS, _SHOWN_COLUMNS, _USUAL_MAZE = 20, 14, "grid:5x5"


def _taken(given: Given, names: Iterable[str]) -> Given:
    return {name: given.pop(name) for name in names if name in given}


def _out(given: Given) -> Path:
    if not given.get("out"):
        raise InputError("--out is needed, to say where to write")
    return Path(given.pop("out"))


def _model(given: Given, sweeps: bool = False, maze: str | None = None) -> tuple[Any, dict[str, list[Any]]]:
    """The model that the options describe, and the settings of which they list several."""
    name = given.pop("model")
    own = options.MODELS[name].model
    fields = _taken(given, own)
    lists = {key: value for key, value in fields.items() if own[key].get("type") in (values.numbers, values.counts)}
    grid = {key: value for key, value in lists.items() if len(value) > 1}
    if grid and not sweeps:
        raise InputError(f"--{next(iter(grid))} takes one value here")
    fields |= {key: value[0] for key, value in lists.items()}
    if "fix" in fields:
        fields["fixed"] = dict(fields.pop("fix"))
    if "bounds" in fields:
        fields["bounds"] = dict(fields["bounds"])
    if name == "irl":
        if not fields.setdefault("maze", maze):
            raise InputError("--maze is needed: labyrinth, grid:ROWSxCOLUMNS or a file")
        fields["maze"] = dr.read_maze(fields.pop("maze"), **_taken(fields, options.MAZE))
    model = catalog.model_class(name)(**fields)
    if "learning_rate" in fields and "learning_rate" not in model.settings():
        raise InputError("--learning-rate needs --optimizer: the default search has none")
    for scale, needed in ("habit_scale", "habits"), ("switching_scale", "switching"):
        if scale in grid and scale not in model.settings():
            raise InputError(f"a sweep of --{scale.replace('_', '-')} needs --{needed}")
    return model, grid


def _reading(given: Given, name: str) -> Given:
    found = _taken(given, options.READING | options.MODELS[name].reading)
    return found | {"columns": dict(found.pop("column"))} if "column" in found else found


def _show(table: pd.DataFrame) -> None:
    def printable(cell: object) -> object:
        return ascii(cell)[1:-1] if isinstance(cell, str) and not cell.isprintable() else cell

    def number(value: float) -> str:
        return f"{value:.2f}" if abs(value) >= 10 else f"{value:.3g}"

    shown = table.dropna(axis=1, how="all").map(printable)
    print(shown.to_string(index=False, max_rows=_SHOWN_ROWS, max_colwidth=48, float_format=number))


def _announce(fit: Any, out: Path) -> None:
    table = brief(fit.summary)
    _show(table.iloc[:, :_SHOWN_COLUMNS])
    if table.shape[1] > _SHOWN_COLUMNS:
        print(f"({table.shape[1] - _SHOWN_COLUMNS} more columns are in summary.csv)")
    print(f"\nOpen {out / 'report.html'}")


def demo(given: Given) -> None:
    from dynairl.api.demo import demo as run_demo

    out = Path(given.pop("out", "runs/demo"))
    found = run_demo(out=out, **given)
    print("Two hidden states on a 5x5 grid, each with its own reward map: 5,000 training and 1,000 test steps.")
    print("This is the paper's model, as --no-habits gives it.")
    print(f"Correlation of the recovered maps with the true ones: {', '.join(f'{r:.3f}' for r in found.correlations)}")
    print(f"Largest error of a transition probability: {found.transition_error:.4f}")
    print(f"\nOpen {out / 'report.html'}")


def fit(given: Given) -> None:
    out, reading = _out(given), _reading(given, given["model"])
    has_arms = "arms" in given
    model, grid = _model(given, sweeps=True)
    grid |= {name.replace("-", "_"): [False, True] for name in given.pop("sweep", [])}
    data = catalog.read_for(model, given.pop("sources"), **reading)
    if has_arms and model.arms != data.arms:
        raise InputError(f"--arms only names the arms to simulate; the data have {', '.join(data.arms)}: use --choices")
    found = dr.fit(model, data, grid=grid, out=out, **given)
    if found is None:
        print("This shard is done. When all are, run the same command without --shard.")
    else:
        _announce(found, out)


def score(given: Given) -> None:
    out, saved, sources = _out(given), load(given.pop("fit")), given.pop("sources")
    reading = saved.findings.result.source["reading"] | _reading(given, saved.model.name)
    if reading.get("trials") is True:
        raise InputError("this fit took its outcomes from a trial table: give that of these events with --trials")
    test, overwrite = given.pop("test", 0.0), given.pop("overwrite", False)
    if given:
        raise InputError(f"--{next(iter(given)).replace('_', '-')} is not an option of {saved.model.name}")
    found = saved.apply(catalog.read_for(saved.model, sources, **reading), test)
    found.save(out, overwrite)
    _announce(found, out)


def _take_table_path(given: Given, input_paths: Iterable[Path]) -> Path:
    out = _out(given)
    check_table_path(out, given.pop("overwrite", False), input_paths)
    return out


def simulate(given: Given) -> None:
    model = _model(given, maze=_USUAL_MAZE)[0]
    out = _take_table_path(given, model.input_paths)
    table = dr.simulate(model, parameters=dict(given.pop("set", [])), **given)
    write_table(table, out)
    print(f"Wrote {len(table):,} rows to {out}")


def recover(given: Given) -> None:
    out, own = _out(given), options.MODELS[given["model"]].model
    if "like" not in given:
        source = _model(given, maze=_USUAL_MAZE)[0]
    elif (source := load(given.pop("like"))).model.name != given.pop("model") or given.keys() & own:
        raise InputError(
            f"--like takes the whole model from its fit, which is of {source.model.name}: name that model, with "
            "none of its options"
        )
    study = dr.recover(source, parameters=dict(given.pop("set", [])), out=out, **given)
    _show(study.coverage)
    if len(study.confusion):
        print(f"\n{study.confusion.pivot(index='true', columns='chosen', values='share').to_string()}")
    print(f"\nOpen {out / 'report.html'}")


def compare(given: Given) -> None:
    fit_paths = [Path(path) for path in given["fits"]]
    input_paths = [*fit_paths, *(file for path in fit_paths if path.is_dir() for file in path.iterdir())]
    out = _take_table_path(given, input_paths) if "out" in given else None
    table = dr.compare(*given["fits"])
    if out is not None:
        write_table(table, out)
    _show(table)


def cohort(given: Given) -> None:
    out, saved = _out(given), load(given.pop("fit"))
    if ("groups" in given) == (saved.model.name == "irl") or given.keys() >= set(options.COHORT):
        raise InputError(
            f"an irl fit takes --prefers and a Q model needs --groups; this is a fit of {saved.model.name}"
        )
    if "groups" in given:
        _show(dr.group_differences(saved, out=out, **given))
    else:
        _show((found := dr.cohort(saved, out=out, **given)).occupancy)
        if found.preference:
            print(f"\n{found.preference}")
    print(f"\nOpen {out / 'report.html'}")
