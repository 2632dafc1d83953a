import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dynairl as dr
from dynairl.data import limits

TABLES = {
    "paths": pd.DataFrame(
        {
            "subject": ["Zoë", "Zoë", "007", "NA"],
            "session": "1",
            "location": [0, 1, 2, 0],
            "time": [0.5, 1.25, 0.125, 3.0],
        }
    ),
    "trials": pd.DataFrame(
        {"subject": ["Zoë", "Zoë", "007", "NA"], "choice": ["left", "", "right", "left"], "reward": [0.5, 0, 1.25, 1]}
    ),
    "events": pd.DataFrame(
        {"subject": "Zoë", "time": [0.5, 1.25, 1.5, 3.0], "event": ["go_cue", "lick_left", "reward_left", "lick_right"]}
    ),
}
READERS = {
    "paths": lambda source: dr.read_paths(source, dr.labyrinth()),
    "trials": dr.read_trials,
    "events": dr.read_events,
}
styles = st.fixed_dictionaries(
    {
        "dialect": st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", "."), ("\t", ",")]),
        "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
        "newline": st.sampled_from(["\n", "\r\n", "\r"]),
        "cell": st.sampled_from(["{}", " {} ", '"{}"']),
        "case": st.sampled_from([str.lower, str.upper, str.title]),
        "title": st.sampled_from([[], ['Export of 3 May; rig 2, "B"', ""]]),
        "blanks": st.booleans(),
        "packed": st.booleans(),
    }
)


def written(table, path, dialect, encoding, newline, cell, case, title, blanks, packed):
    def line(values):
        return dialect[0].join(
            cell.format(str(v).replace(".", dialect[1]) if isinstance(v, float) else v) for v in values
        )

    labels = {name: table[name].map(case) for name in ("choice", "event") if name in table}
    rows = [line(row) for row in table.assign(**labels).itertuples(index=False)]
    filler = ["", dialect[0] * (table.shape[1] - 1)] * blanks
    content = newline.join([*title, line(map(case, table.columns)), rows[0], *filler, *rows[1:], *filler]).encode(
        encoding
    )
    path = path.with_suffix(".csv.gz" if packed else ".csv")
    path.write_bytes(gzip.compress(content) if packed else content)
    return path


@pytest.mark.parametrize("kind", TABLES)
@given(style=styles)
def test_a_table_reads_the_same_however_it_was_saved(kind, style, tmp_path_factory):
    found = READERS[kind](written(TABLES[kind], tmp_path_factory.mktemp("saved") / "table", **style))
    clean = READERS[kind](TABLES[kind])
    assert (found.digest(), found.rows.names) == (clean.digest(), clean.rows.names)


@pytest.mark.parametrize("kind", TABLES)
def test_a_workbook_reads_the_same(kind, tmp_path):
    with pd.ExcelWriter(path := tmp_path / "table.xlsx") as book:
        pd.DataFrame({"notes": ["nothing here"]}).to_excel(book, sheet_name="about")
        TABLES[kind].to_excel(book, sheet_name="data", startrow=3, startcol=1, index=False)
    assert READERS[kind](path).digest() == READERS[kind](TABLES[kind]).digest()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("choice,reward\n", "no rows"),
        ("choice,paid\n0,1\n", "no column 'reward'.*--column reward=HEADER"),
        ("title\n\nchoice,reward\n0,1\n\n1,lots\n", "line 6: reward 'lots' is not a number"),
        ("choice,reward\n0,1\n1,NaN\n", "line 3: reward 'NaN' is not a finite number"),
        ("choice,reward\n0,inf\n", "line 2: reward 'inf' is not a finite number"),
        ("choice,reward\n0,\n", "line 2: reward '' is not a finite number"),
        ("choice,reward\n0,1\n1,0,5\n", "line 3: '1,0,5' has 3 cells"),
        ("choice,reward\n1,0,5\n", "line 2: '1,0,5' has 3 cells"),
        ('choice,reward\n0,"1,234"\n', "line 2: reward '1,234' is ambiguous"),
        ("choice,reward,reward\n0,1,1\n", "more than one column 'reward'"),
        ("subject,choice,reward\na,0,1\n,0,1\n", "line 3: subject '' is empty"),
        ("trial,choice,reward\n2,0,1\n1,0,1\n", "line 3: trial '1' is earlier"),
        ("subject,choice,reward\na,0,1\nTotal,0,1\n", "line 3: subject 'Total' looks like a spreadsheet's summary row"),
        ("split,choice,reward\nvalid,0,1\n", "line 2: split 'valid' is not train or test"),
    ],
)
def test_bad_tables_name_their_line_and_cause(tmp_path, text, message):
    (path := tmp_path / "bad.csv").write_text(text)
    with pytest.raises(dr.InputError, match=message):
        dr.read_trials(path)


@pytest.mark.parametrize("written", ['"1,200.75"', '"1.200,75"', '"1\u00a0200,75"'])
def test_unambiguous_thousands_are_read(tmp_path, written):
    (path := tmp_path / "table.csv").write_text(f"choice,reward\n0,{written}\n", "utf-8")
    assert dr.read_trials(path).values["reward"].tolist() == [1200.75]


def test_several_files_become_sessions_or_subjects(tmp_path):
    for name in "monday", "tuesday":
        (tmp_path / f"{name}.csv").write_text("side,reward\n0,1\n,\n1,0\n")
    paths, columns = sorted(tmp_path.glob("*.csv")), {"choice": "Side"}
    assert dr.read_trials(paths, columns=columns).rows.names == [("0", "monday"), ("0", "tuesday")]
    assert [name[0] for name in dr.read_trials(paths, columns=columns, files="subjects").rows.names] == [
        "monday",
        "tuesday",
    ]
    assert dr.read_trials(paths, columns=columns).values["choice"].tolist() == [0, -1, 1] * 2
    reused = pd.DataFrame({"session": [1], "choice": [0], "reward": [1]})
    assert len(dr.read_trials([reused, reused]).rows.names) == 2


def test_input_past_a_limit_is_refused(tmp_path, monkeypatch):
    (path := tmp_path / "bomb.csv.gz").write_bytes(gzip.compress(b"choice,reward\n" + b"0,1\n" * 10**6))
    monkeypatch.setattr(limits, "ROWS", 1000)
    with pytest.raises(dr.InputError, match="over the limit of 1,000"):
        dr.read_trials(path)
    with pytest.raises(dr.InputError, match=r"--step 0\.001 gives"):
        dr.read_paths({"location": [0, 1], "time": [0, 1e9]}, dr.labyrinth(), step=0.001)
    monkeypatch.setattr(limits, "BYTES", 10**5)
    with pytest.raises(dr.InputError, match="unpacked"):
        dr.read_trials(path)


@pytest.mark.parametrize(
    ("times", "message"),
    [([1.0, 0.5], "row 1: time '0.5' is earlier"), ([1.0, 1.0], "row 1: event 'lick' is listed twice")],
)
def test_unsorted_and_duplicate_events_are_refused(times, message):
    with pytest.raises(dr.InputError, match=message):
        dr.read_events({"time": times, "event": "lick"})


def test_omissions_are_supplied_and_free_water_is_no_outcome():
    rows = [
        (0, "go_cue"),
        (0.3, "lick_right"),
        (0.4, "lick_left"),
        (5, "go_cue"),
        (5.1, "reward_left"),
        (9, "go_cue"),
        (9.2, "lick_left"),
        (9.3, "reward"),
    ]
    encoded = dr.LickModel(bin=0.1, refractory=0.1).encode(
        dr.read_events(pd.DataFrame(rows, columns=["time", "event"]))
    )
    credited = encoded.steps.columns["credited"]
    assert (
        np.flatnonzero(credited >= 0).tolist(),
        credited[[3, 93]].tolist(),
        encoded.steps.columns["reward"][[3, 93]].tolist(),
    ) == ([3, 93], [1, 0], [0, 1])
    assert [encoded.notes[key] for key in ("rewards taken as free water", "licks debounced")] == [1, 1]


def test_outcomes_stamped_just_before_their_lick_count_and_a_wrong_clock_is_refused():
    def events(lead):
        return dr.read_events(
            {
                "time": (5.0 * np.arange(20)[:, None] + [0, 1 - lead, 1]).ravel(),
                "event": ["go_cue", "reward", "lick"] * 20,
            }
        )

    assert dr.LickModel().encode(events(0.001)).steps.columns["reward"].sum() == 20
    with pytest.raises(dr.InputError, match="share one clock"):
        dr.LickModel().encode(events(0.5))


def test_binned_rows_must_be_as_far_apart_as_the_bin():
    with pytest.raises(dr.InputError, match=r"fit with --bin 0\.1"):
        dr.LickModel().encode(dr.read_events({"lick": [0, 1, 0], "time": [0, 0.1, 0.2]}))


def test_one_row_per_bin_equals_the_same_events():
    bins = dr.read_events({"lick": [0, 1, 0, 0, 1, 0], "reward": [0, 0, 1, 0, 0, 0], "cue": [1, 0, 0, 0, 0, 0]})
    events = dr.read_events({"time": [0, 0.1, 0.2, 0.4, 0.5], "event": ["go_cue", "lick", "reward", "lick", "end"]})
    np.testing.assert_equal(*(dr.LickModel(bin=0.1).encode(each).steps.columns for each in (bins, events)))
