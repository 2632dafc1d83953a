"""No input is replaced, only dynairl's own files are replaced or deleted, and one job owns a directory."""

import os
import shutil

import pandas as pd
import pytest

import dynairl as dr
from dynairl.api import fitting
from tests.cases import table
from tests.frozen_fits import FROZEN_DIRECTORY

MODEL = dr.QLearning(intervals=False)


@pytest.fixture(autouse=True)
def work_in_scratch_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("dynairl.report.page.fit_page", lambda *_: "<footer>dynairl </footer>")
    dr.simulate(MODEL, 60, subjects=4).to_csv("trials.csv", index=False)


def fit_into(out, **options):
    return dr.fit(MODEL, dr.read_trials("trials.csv"), restarts=1, out=out, **options)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "arguments",
    [
        "cohort fit --groups groups.csv --out .",
        "fit irl paths.csv --maze transitions.csv --out .",
        "fit q fit/latents.csv --column choice=split_choice --out fit",
        "fit q link.csv --column choice=split_choice --out fit",
        "score fit trials.csv --out fit",
        "compare fit --out fit/fit.npz",
        "compare fit --out fit/summary.csv",
        "simulate irl --maze transitions.csv --out transitions.csv",
        "simulate q --config job.toml --out job.toml",
    ],
)
def test_no_input_is_replaced(arguments, command, tmp_path):
    trials = pd.read_csv("trials.csv")
    # Copies of the observations travel into latents.csv, which can then be fitted itself.
    trials.assign(split_choice=trials["choice"], feedback=trials["reward"]).to_csv("trials.csv", index=False)
    fit_into("fit")
    os.symlink("fit/latents.csv", "link.csv")
    (tmp_path / "groups.csv").write_text("subject,group\n0,a\n1,a\n2,b\n3,b\n")
    (tmp_path / "transitions.csv").write_text("from,to\na,b\n")
    (tmp_path / "paths.csv").write_text("location\na\nb\na\n")
    (tmp_path / "job.toml").write_text("steps = 5")
    before = read_files(tmp_path)
    status, _, error = command(*arguments.split(), "--overwrite")
    assert (status, read_files(tmp_path)) == (2, before)
    assert "is an input" in error


def test_features_from_an_earlier_result_are_an_input(tmp_path):
    maze = dr.grid(3, 3)
    paths = dr.read_paths(table("irl").query("subject == 0"), maze)
    dr.fit(dr.SwitchingIRL(maze, states=1, intervals=False), paths, restarts=1, out="fit")
    with pytest.raises(dr.InputError, match=r"rewards\.csv is an input"):
        dr.fit(dr.SwitchingIRL(maze, states=1, features="fit/rewards.csv"), paths, out="fit", overwrite=True)


def test_refit_deletes_only_its_own_stale_files(tmp_path):
    (tmp_path / "fit").mkdir()
    (tmp_path / "fit" / "weights.csv").write_text("subject,weight\n0,21.5\n")
    fit_into("fit", grid={"lapses": [False, True]})
    (tmp_path / "fit" / "restarts.csv").write_text("edited")
    fit_into("fit", overwrite=True)
    assert not (tmp_path / "fit" / "selection.csv").exists()
    assert (tmp_path / "fit" / "restarts.csv").read_text() == "edited"
    assert (tmp_path / "fit" / "weights.csv").read_text() == "subject,weight\n0,21.5\n"


@pytest.mark.parametrize("is_edited_result", [False, True])
def test_users_file_with_a_results_name_is_never_replaced(is_edited_result, tmp_path):
    (tmp_path / "fit").mkdir()
    if is_edited_result:
        fit_into("fit")
    (tmp_path / "fit" / "summary.csv").write_text("mine")
    before = read_files(tmp_path)
    with pytest.raises(dr.InputError, match=r"summary\.csv, which dynairl did not write or which was changed"):
        fit_into("fit", seed=1, overwrite=True)
    assert read_files(tmp_path) == before


def test_directory_of_version_0_2_is_replaced_without_the_users_files(tmp_path):
    (tmp_path / "fit").mkdir()
    shutil.copy(FROZEN_DIRECTORY / "q-sweep.v1.npz", "fit/fit.npz")
    shutil.copy(FROZEN_DIRECTORY / "q-sweep.v1.summary.csv", "fit/summary.csv")
    for name in ("selection.csv", "weights.csv"):
        (tmp_path / "fit" / name).write_text("subject,value\n")
    with pytest.raises(dr.InputError, match="pass --overwrite"):
        fit_into("fit")
    fit_into("fit", overwrite=True)
    assert [(tmp_path / "fit" / name).exists() for name in ("selection.csv", "weights.csv")] == [False, True]


def test_second_job_is_refused_while_the_first_runs(monkeypatch):
    run_job = fitting.run_job

    def run_with_rival(job, execution):
        monkeypatch.setattr(fitting, "run_job", run_job)
        with pytest.raises(dr.InputError, match="another job is writing"):
            fit_into("fit", seed=1, overwrite=True)
        assert fit_into("fit", shard=(1, 2)) is None
        return run_job(job, execution)

    monkeypatch.setattr(fitting, "run_job", run_with_rival)
    fit_into("fit")
    assert set(dr.load("fit").sweep["seed"]) == {0}
    assert [name for name in os.listdir("fit") if name.startswith(".")] == [".dynairl.json"]


def test_refusal_during_a_job_leaves_no_directory(tmp_path):
    with pytest.raises(dr.InputError, match="too short"):
        dr.fit(dr.LDS(), dr.read_series({"spikes": range(8)}), out="deep/fit")
    assert not (tmp_path / "deep").exists()


def test_manifest_names_are_never_paths(tmp_path):
    from dynairl.api.file_ownership import hash_file

    fit_into("fit")
    manifest = tmp_path / "fit" / ".dynairl.json"
    manifest.write_text(
        manifest.read_text().replace("{", f'{{"../trials.csv": ["{hash_file(tmp_path / "trials.csv")}"],')
    )
    dr.fit(MODEL, dr.read_trials(table("q")), restarts=1, out="fit", overwrite=True)
    assert (tmp_path / "trials.csv").exists()


def test_file_name_in_latin_1(command, tmp_path):
    names = [os.fsdecode(b"m\xe4rz.csv"), "april.csv"]
    for name in names:
        shutil.copy("trials.csv", name)
    assert command("fit", "q", *names, "--no-intervals", "--restarts", 1, "--out", "fit")[0] == 0
    assert set(pd.read_csv("fit/latents.csv")["session"]) == {"m\\xe4rz:0", "april:0"}


def test_table_edited_in_a_directory_without_a_manifest_is_kept(tmp_path):
    fit_into("fit")
    (tmp_path / "fit" / ".dynairl.json").unlink()
    summary_path = tmp_path / "fit" / "summary.csv"
    pd.read_csv(summary_path).assign(genotype="wt").to_csv(summary_path, index=False)
    os.utime(summary_path, (summary_path.stat().st_mtime + 3600,) * 2)
    with pytest.raises(dr.InputError, match=r"summary\.csv"):
        fit_into("fit", seed=1, overwrite=True)
    assert "genotype" in summary_path.read_text()
