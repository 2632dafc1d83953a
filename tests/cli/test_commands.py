import socket
import subprocess
import sys

import pandas as pd
import pytest

import dynairl as dr
from dynairl.cli.options import MODELS
from dynairl.cli.parser import parse
from tests.cases import table


@pytest.fixture
def trials(tmp_path):
    table("q").to_csv(path := tmp_path / "trials.csv", index=False)
    return path


def test_help_and_import_need_no_jax():
    script = (
        "import sys, dynairl.cli.main as m\ntry: m.run(['fit', 'irl', '--help'])\nexcept SystemExit: print('jax' in "
        "sys.modules, 'numpy' in sys.modules)"
    )
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "example:" in output and output.endswith("False False\n")


def test_importing_everything_changes_no_setting_and_starts_no_back_end():
    script = (
        "import jax, dynairl as dr; before = dict(jax.config.values); [getattr(dr, name) for name in dir(dr)]\nfrom "
        "jax._src import xla_bridge\nassert not xla_bridge._backends and before.items() <= jax.config.values.items()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("name", MODELS)
def test_every_model_simulates_fits_scores_and_compares(name, command, tmp_path):
    own = {"irl": ["--maze", "grid:3x3", "--states", 2], "lick": ["--bases", 2], "glm": ["--bases", 3]}.get(name, [])
    steps, data = {"lick": 2000, "poisson-rl": 2000, "glm": 500}.get(name, 120), tmp_path / "data.csv"
    assert command("simulate", name, *own, "--steps", steps, "--sessions", 2, "--out", data)[0] == 0
    assert command("fit", name, data, *own, "--restarts", 1, "--test", 0.2, "--out", tmp_path / "fit")[0] == 0
    assert command("score", tmp_path / "fit", data, "--test", 0.2, "--out", tmp_path / "score")[0] == 0
    fitted, scored = (pd.read_csv(tmp_path / folder / "summary.csv") for folder in ("fit", "score"))
    assert scored["test_log_likelihood"][0] == pytest.approx(fitted["test_log_likelihood"][0])
    assert "baseline" in command("compare", tmp_path / "fit", tmp_path / "score")[1]


def test_the_demo_writes_its_folder(command, tmp_path):
    assert "Correlation" in command("demo", "--out", tmp_path)[1]
    assert {"summary.csv", "latents.csv", "rewards.csv", "transitions.csv", "sweep.csv", "fit.npz", "report.html"} <= {
        path.name for path in tmp_path.iterdir()
    }


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("location\n0\n999\n", [], "paths.csv, line 3: location '999' is not in the maze"),
        ("place\n0\n", [], "paths.csv has no column 'location'"),
        ("", [], "paths.csv is empty"),
        ("location\n0\n1\n", ["--gamma", "1"], "gamma must be a finite number above 0 and below 1, not 1.0"),
        ("location\n0\n1\n", ["--states", "1,,2"], "--states: '1,,2' is not a whole number"),
        ("location\n0\n1\n", ["--optimizer", "magic"], "not 'magic'"),
        ("location\n0\n1\n", ["--learning-rate", "1"], "needs --optimizer"),
        ("location\n0\n1\n", ["--step", "1"], "no time column"),
        ("location\n0\n1\n", ["--fit-gamma"], "cannot identify gamma"),
        ("location\n0\n1\n", ["--config", "absent.toml"], "absent.toml: No such file"),
        ("location\n0\n1\n", ["--shard", "4/3"], "shard I/N"),
        ("location\n0\n1\n", ["--no-habits", "--habit-scale", "1,2"], "needs --habits"),
        ("location\n0\n1\n", ["--colour"], "unrecognized arguments"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(command, tmp_path, text, flags, message):
    (tmp_path / "paths.csv").write_text(text)
    status, output, error = command(
        "fit", "irl", tmp_path / "paths.csv", "--maze", "labyrinth", *flags, "--out", tmp_path / "out"
    )
    assert (status, output, error.count("\n")) == (2, "", 1)
    assert message in error
    assert not (tmp_path / "out").exists()


def test_an_unreachable_scheduler_is_named(command, trials, tmp_path, monkeypatch):
    monkeypatch.setattr("dynairl.fitting.executors._CONNECT_SECONDS", 0.5)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        status, _, error = command(
            "fit", "q", trials, "--scheduler", f"127.0.0.1:{deaf.getsockname()[1]}", "--out", tmp_path / "out"
        )
    assert status == 2 and "cannot reach a Dask scheduler" in error


def test_a_finished_folder_is_never_overwritten_unasked(command, trials, tmp_path):
    arguments = ["fit", "q", trials, "--out", out := tmp_path / "out"]
    assert command(*arguments)[0] == 0
    (out / "notes.txt").write_text("mine")
    before = (out / "summary.csv").read_text()
    assert command(*arguments)[0] == 0
    assert (
        command(*arguments, "--per", "all")[0]
        == command("demo", "--out", out)[0]
        == command("recover", "q", "--out", out, "--overwrite")[0]
        == 2
    )
    table("q", seed=1).to_csv(trials, index=False)
    assert command(*arguments)[0] == command("simulate", "q", "--out", trials)[0] == 2
    assert (out / "summary.csv").read_text() == before
    assert command(*arguments, "--overwrite")[0] == 0
    assert (out / "summary.csv").read_text() != before and (out / "notes.txt").read_text() == "mine"


def test_a_config_file_gives_options_and_the_command_line_wins(command, trials, tmp_path):
    (config := tmp_path / "job.toml").write_text(
        'per = "all"\nrestarts = 3\nseed = [1, 2]\nlapses = true\n[fix]\nzeta = 1\n[bounds]\nbeta = [0, 2]\n'
        'bias = "-1:1"\n'
    )
    assert command("fit", "q", trials, "--config", config, "--restarts", 2, "--out", tmp_path / "out")[0] == 0
    fit = dr.load(tmp_path / "out")
    assert fit.summary.loc[0, ["subject", "zeta", "beta", "lapses"]].tolist() == ["all", 1, 2, True]
    assert fit.sweep["seed"].tolist() == [1, 1, 2, 2]


def test_the_command_line_overrules_a_config_files_other_way_to_say_it(tmp_path):
    (config := tmp_path / "job.toml").write_text('folds = 3\nsweep = ["lapses", "choice-kernel"]\nno-intervals = true')
    arguments = ["fit", "q", "trials.csv", "--config", str(config)]
    assert parse(arguments).items() >= {"folds": 3, "intervals": False}.items()
    given = parse([*arguments, "--no-lapses", "--validation", "0.5"])
    assert (given["sweep"], given["lapses"], "folds" in given) == (["choice-kernel"], False, False)


@pytest.mark.parametrize(
    ("text", "message"), [("[grid]\nseed = [1, 2]", "'grid' is no option"), ("lapses = [true, false]", "use sweep")]
)
def test_a_config_files_mistaken_grid_is_named(command, trials, tmp_path, text, message):
    (config := tmp_path / "job.toml").write_text(text)
    status, _, error = command("fit", "q", trials, "--config", config, "--out", tmp_path / "out")
    assert status == 2 and message in error


def test_users_text_stays_text(command, tmp_path):
    names = ["=1+1", "<b>", "../x", "007", "NA", "$\\bad$", "日本"]
    pd.concat([table("q").query("subject == 0").assign(subject=name) for name in names]).to_csv(
        source := tmp_path / "in.csv", index=False
    )
    out = tmp_path / "deep" / "out"
    assert command("fit", "q", source, "--out", out)[0] == 0
    assert set(dr.load(out).summary["subject"]) == set(names)
    for name in "summary", "latents", "sweep", "baselines":
        assert set(pd.read_csv(out / f"{name}.csv", dtype=str, keep_default_na=False)["subject"]) == {
            "'=1+1",
            *names[1:],
        }
    page = (out / "report.html").read_text("utf-8")
    assert "<b>" not in page and "&lt;b&gt;" in page and str(tmp_path) not in page
    assert [path.name for path in out.parent.iterdir()] == ["out"]
