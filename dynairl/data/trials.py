"""Read trial tables: choices, rewards and response times."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from dynairl.data.cells import matcher
from dynairl.data.grouping import group_rows
from dynairl.data.layout import Layout
from dynairl.data.nwb import read_nwb_trials
from dynairl.data.nwb_files import is_nwb_path
from dynairl.data.recording import Recording, Rows
from dynairl.data.sheet import Sheet
from dynairl.data.sources import Sources, read_sheet, read_table
from dynairl.data.table import Table
from dynairl.data.trial_order import check_trial_order
from dynairl.data.trial_structure import check_trial_structure
from dynairl.errors import InputError

IGNORED = -1
Coding = Mapping[str, Any] | Iterable[tuple[str, Any]]
_TRIAL_SUFFIXES = ("number", "num", "no", "nr", "index", "idx")
_LAYOUT = Layout(
    needs=(("choice", "reward"),),
    labels=frozenset({"choice", "condition"}),
    optional=frozenset({"rt", "time", "q_init", "auto_water_left", "auto_water_right"}),
    aliases={
        "choice": ("response",),
        "reward": ("feedback",),
        "condition": ("split_by",),
        "time": ("go_cue_time", "start_time"),
        "trial": tuple(f"trial{separator}{suffix}" for suffix in _TRIAL_SUFFIXES for separator in ("_", "")),
        "auto_water_left": ("auto_waterl", "free_water_left"),
        "auto_water_right": ("auto_waterr", "free_water_right"),
    },
    may_be_empty=frozenset({"choice", "reward", "rt"}),
)
_PLAIN_CODINGS = ({"0": 0, "1": 1}, {"left": 0, "l": 0, "right": 1, "r": 1})
_SIDES = (("left", "right"), ("lower", "upper"))
# HDDM writes this response time, in seconds, for a trial with no response.
_NO_RESPONSE_RT = 999
_MAX_MEDIAN_RT_SECONDS = 30


@dataclass(frozen=True, repr=False, kw_only=True)
class Trials(Recording):
    """Trials whose `choice` indexes `arms`, or is `IGNORED`.

    `schedule` is empty unless reward probabilities were given.
    """

    arms: tuple[str, ...]
    schedule: Float[np.ndarray, "row 2"]

    def check_read_like(self, options: Mapping[str, Any]) -> None:
        super().check_read_like(options)
        if self.options["choices"] or not options.get("choices"):
            return
        fitted_arms, fitted_codes = _declared([(name, label) for name, label in options["choices"]])
        labels = self.rows.table.labels("choice")
        fitted_meanings = [matcher(fitted_codes)(label) for label in labels.categories]
        fitted_choice = np.array([np.nan if code is None else code for code in fitted_meanings])[labels.codes]
        differs = np.isfinite(fitted_choice) & (fitted_choice != self.values["choice"])
        cause = f"has another meaning in the fit, whose arms are {', '.join(fitted_arms)}: read these trials with "
        is_marked = _find_no_response_marks(self.rows.table)
        self.rows.table.refuse(differs & ~is_marked, "choice", f"{cause}choices={dict(options['choices'])}")


def _declared(pairs: list[tuple[str, str]]) -> tuple[tuple[str, ...], dict[str, int]]:
    """The arms, and the meaning of each label."""
    arms = tuple(dict.fromkeys(name for name, _ in pairs if name != "none"))
    arms = next((sides for sides in _SIDES if set(sides) == set(arms)), arms)
    if len(arms) < 2 or len({label for _, label in pairs}) < len(pairs):
        given = ",".join(f"{name}={label}" for name, label in pairs)
        raise InputError(f"choices must give at least two arms their own labels, as in left=1,right=2, not {given!r}")
    return arms, {label: IGNORED if name == "none" else arms.index(name) for name, label in pairs}


def _schedule(table: Table, arms: tuple[str, ...]) -> Float[np.ndarray, "row 2"]:
    """The columns `p_<arm>` of two arms, if they hold probabilities throughout. Only plots use them."""
    try:
        chances = table.matrix([f"p_{arm}" for arm in arms])
    except InputError:
        return np.zeros((0, 2))
    return chances if len(arms) == 2 and np.all((chances >= 0) & (chances <= 1)) else np.zeros((0, 2))


def _read_trial_file(path: Path, layout: Layout) -> Sheet:
    return read_nwb_trials(path) if is_nwb_path(path) else read_sheet(path, layout)


def _read_choices(table: Table, pairs: list[tuple[str, str]]) -> tuple[tuple[str, ...], Int[np.ndarray, " row"]]:
    """The arms, and each row's index among them."""
    if pairs:
        arms, codes = _declared(pairs)
        cause = "is not among the declared choices"
    else:
        labels = np.asarray(table.labels("choice").categories)
        arms = _SIDES[0]
        codes = max(_PLAIN_CODINGS, key=lambda known: sum(matcher(known)(label) is not None for label in labels))
        quoted_labels = ", ".join(repr(label) for label in sorted(labels)[:7] if label)
        cause = (
            f"is not a known coding (the column holds {quoted_labels}): declare it with --choices "
            "left=LABEL,right=LABEL,none=LABEL"
        )
    return arms, table.codes("choice", matcher({"": IGNORED} | codes), cause)


def _find_no_response_marks(table: Table) -> Bool[np.ndarray, " row"]:
    """The rows whose `rt` is HDDM's mark of no response. Among times in milliseconds, 999 is an ordinary value."""
    try:
        response_times = table.numbers("rt", False)
    except InputError:  # Only rl-ddm needs the column, and it reports the error.
        return np.zeros(len(table), bool)
    is_marked = response_times == _NO_RESPONSE_RT
    if not is_marked.any():
        return is_marked
    other_times = response_times[~is_marked & np.isfinite(response_times)]
    return is_marked & bool(len(other_times) and np.median(other_times) < _MAX_MEDIAN_RT_SECONDS)


def _find_free_water(table: Table, choice: Int[np.ndarray, " row"]) -> Bool[np.ndarray, " row"]:
    """The trials on which free water came at the chosen spout."""
    has_water = np.zeros(len(table), bool)
    for arm, name in enumerate(("auto_water_left", "auto_water_right")):
        if name in table:
            has_water |= (choice == arm) & (table.numbers(name, False) > 0)
    return has_water


def _get_usual_rewards(rows: Rows, reward: Float[np.ndarray, " row"]) -> Float[np.ndarray, " row"]:
    """For each row, the median positive reward of its session, or else of its subject, or else 1."""
    positive_rewards = pd.Series(np.where(reward > 0, reward, np.nan))
    session_medians = positive_rewards.groupby(rows.session).transform("median")
    subject_medians = positive_rewards.groupby(rows.subject_of_session[rows.session]).transform("median")
    return session_medians.fillna(subject_medians).fillna(1.0).to_numpy()


def _read_outcomes(
    rows: Rows, pairs: list[tuple[str, str]]
) -> tuple[tuple[str, ...], dict[str, np.ndarray], dict[str, int]]:
    """The arms, each row's `choice` and `reward`, and notes."""
    table = rows.table
    arms, choice = _read_choices(table, pairs)
    is_marked = _find_no_response_marks(table)
    choice[is_marked] = IGNORED
    has_choice = choice != IGNORED
    reward = table.numbers("reward", has_choice)
    notes = {
        "ignored trials": int(np.count_nonzero(~has_choice)),
        "of which marked by an rt of 999": int(np.count_nonzero(is_marked)),
        "rewards on ignored trials, which teach nothing": int(np.count_nonzero(np.nan_to_num(reward[~has_choice]))),
    }
    reward[~has_choice] = 0
    table.check_missing_codes("reward", reward)
    has_free_water = _find_free_water(table, choice) & (reward == 0)
    if has_free_water.any():
        reward[has_free_water] = _get_usual_rewards(rows, reward)[has_free_water]
        notes["choices rewarded by free water at the chosen spout"] = int(has_free_water.sum())
    return arms, {"choice": choice, "reward": reward}, notes


def read_trials(
    sources: Sources,
    *,
    choices: Coding | None = None,
    columns: Mapping[str, str] | None = None,
    ignore_columns: str | Sequence[str] | None = None,
    files: str = "sessions",
) -> Trials:
    """Read trials from tables with `choice` and `reward`, or from NWB files. See `docs/input.md`.

    Args:
        sources: A file, a data frame or a mapping of arrays, or a list of those.
        choices: The label of each arm, and under "none" that of an ignored trial, as in
            `{"left": 1, "right": 2, "none": 0}`. Left/right, L/R and 0/1 (0 is left) need no declaration.
        columns: The header that holds a column, by the column's name.
        ignore_columns: Headers of columns that mark no subject, session or set of stimuli.
        files: Whether several sources are "sessions" or "subjects".
    """
    given = choices.items() if isinstance(choices, Mapping) else choices or ()
    pairs = [(str(name).strip().lower(), str(label).strip()) for name, label in given]
    layout = _LAYOUT.declaring(columns, ignore_columns)
    table = read_table(sources, layout, files, _read_trial_file)
    rows = group_rows(table)
    arms, values, notes = _read_outcomes(rows, pairs)
    if "condition" in table:
        rows.ids["condition"] = table.labels("condition")
        table.refuse(rows.ids["condition"] == "", "condition", "is empty")
        alphabetical = np.argsort(np.argsort(np.asarray(rows.ids["condition"].categories)))
        values["condition"] = alphabetical[rows.ids["condition"].codes]
    rows = check_trial_order(rows, values)
    check_trial_structure(rows, values)
    options = {"choices": pairs or None, "columns": columns, "ignore_columns": sorted(layout.ignored), "files": files}
    return Trials(rows, values, options, notes, arms=arms, schedule=_schedule(table, arms))


def read_outcome_table(sources: Sources) -> Trials:
    """A trial table that only supplies the outcomes among timed events, so that its structure plays no part."""
    table = read_table(sources, _LAYOUT, read_file=_read_trial_file)
    rows = group_rows(table)
    arms, values, notes = _read_outcomes(rows, [])
    return Trials(rows, values, {}, notes, arms=arms, schedule=np.zeros((0, 2)))
