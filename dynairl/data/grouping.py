"""Group a table's rows into subjects and sessions, and refuse labels that leave the grouping in doubt."""

import re
import unicodedata
from collections import defaultdict

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from dynairl.data.cells import as_text, create_labels, get_natural_sort_key
from dynairl.data.column_roles import ColumnRole
from dynairl.data.counting import pair_keys
from dynairl.data.extra_columns import (
    ExtraColumn,
    find_label_changes,
    format_column_options,
    iterate_extra_columns,
    refuse_ambiguous_column,
)
from dynairl.data.recording import Rows, first_of_runs
from dynairl.data.row_order import check_reversed_rows
from dynairl.data.table import EPOCH_COLUMN, Table
from dynairl.errors import InputError

_SUMMARY_LABEL = re.compile(r"(grand |sub-?)?(totals?|sum|mean|average):?", re.IGNORECASE)
# A column with fewer rows to a label than this is a time stamp or a counter.
_MIN_ROWS_PER_SESSION = 5
_MIN_ROWS_PER_SUBJECT = 20
# A clock that advances by no more than this across a change of date has run through midnight.
_MAX_CONTINUOUS_SECONDS = 60
_STIMULUS_LIKE_ALIASES = ("animal", "person", "recording", "bout")
_MIN_COUNTED_SHARE = 0.9


def _check_summary_rows(table: Table) -> None:
    """Refuse a row whose label, such as `Total`, stands alone in a column of ids or of numbers."""
    first_name = table.names[0]
    for name in dict.fromkeys(("subject", "session", "trial", first_name, *table.extra_names)):
        labels = table.get_raw_column(name) if name in table else None
        if not isinstance(labels, pd.Categorical):
            continue
        summary_labels = [label for label in labels.categories if _SUMMARY_LABEL.fullmatch(label)]
        if not summary_labels:
            continue
        is_summary = labels.isin(summary_labels)
        other_labels = pd.Series(labels.categories.difference(["", *summary_labels]))
        is_among_numbers = len(other_labels) > 1 and pd.to_numeric(other_labels, errors="coerce").notna().all()
        is_alone = is_summary.sum() == len(summary_labels) and name in ("subject", "session", first_name)
        if is_among_numbers or is_alone:
            table.refuse(is_summary, name, "looks like a spreadsheet's summary row: remove it")


def _read_ids(table: Table, name: str) -> pd.Categorical:
    """A column of subjects or sessions. Unicode forms of one label are merged; letter cases are refused."""
    if name not in table:
        return create_labels(np.zeros(len(table), np.int8), ["0"])
    labels = table.labels(name)
    table.refuse(labels == "", name, "is empty")
    normalized = np.array([unicodedata.normalize("NFC", label) for label in labels.categories], object)
    merged_codes, merged_labels = pd.factorize(normalized)
    if len(merged_labels) == len(normalized):
        return labels
    return create_labels(merged_codes[labels.codes], merged_labels)


def _check_letter_case(rows: Rows) -> None:
    spellings: dict[tuple[str, ...], tuple[str, ...]] = {}
    for names in rows.names:
        for key, column in ((names[:1], "subject"), (names, "session")):
            first_spelling = spellings.setdefault(tuple(label.casefold() for label in key), key)
            if first_spelling != key:
                raise InputError(
                    f"{rows.table.name}: the {column}s {first_spelling[-1]!r} and {key[-1]!r} differ only in letter "
                    "case: spell them alike if they are one, or rename one if they are two"
                )


def _is_ordered_by_label(labels: list[str]) -> bool:
    """Whether the numbers in a subject's session labels, rather than the order of the rows, give their order in time.

    They do if the labels count sessions, or if the rows were sorted by them as text or from the newest.
    """
    if len({re.sub(r"\d+", "0", label) for label in labels}) > 1:
        return False
    numbers = np.array([[int(digits[:18]) for digits in re.findall(r"\d+", label)] for label in labels])
    varying_numbers = numbers[:, np.ptp(numbers, axis=0) > 0]
    is_iso_date = all(re.match(r"\D*(19|20)\d\d\D?[01]\d\D?[0-3]\d", label) for label in labels)
    if varying_numbers.shape[1] != 1 and not is_iso_date:
        return False
    is_count = np.ptp(varying_numbers) < 3 * len(labels)
    is_descending = labels == sorted(labels, key=get_natural_sort_key, reverse=True)
    return bool(is_iso_date or is_count or (len(labels) > 2 and (is_descending or labels == sorted(labels))))


def _sort_sessions(names: list[tuple[str, str]]) -> Int[np.ndarray, " session"]:
    """Indices that sort (subject, session) pairs, given in order of appearance, by subject and then in time."""
    indices_by_subject: dict[str, dict[str, int]] = defaultdict(dict)
    for index, (subject, session) in enumerate(names):
        indices_by_subject[subject][session] = index
    sorted_indices = []
    for subject in sorted(indices_by_subject, key=get_natural_sort_key):
        labels = list(indices_by_subject[subject])
        if all(re.fullmatch(r"[+-]?\d+", label) for label in labels) and any(label[0] == "-" for label in labels):
            labels.sort(key=int)  # Days relative to a manipulation.
        elif len(labels) > 1 and _is_ordered_by_label(labels):
            labels.sort(key=get_natural_sort_key)
        sorted_indices += [indices_by_subject[subject][label] for label in labels]
    return np.array(sorted_indices)


def _build_rows(table: Table, subjects: pd.Categorical, sessions: pd.Categorical) -> Rows:
    subject_labels = subjects.categories.tolist()
    session_labels = sessions.categories.tolist()
    run_starts = np.flatnonzero(first_of_runs(subjects.codes) | first_of_runs(sessions.codes))
    run_keys = subjects.codes[run_starts].astype(np.int64) * len(session_labels) + sessions.codes[run_starts]
    appearance_of_run, keys = pd.factorize(run_keys)
    names = [(subject_labels[key // len(session_labels)], session_labels[key % len(session_labels)]) for key in keys]
    session_order = _sort_sessions(names)
    session_of_run = np.argsort(session_order).astype(np.int32)[appearance_of_run]
    session = np.repeat(session_of_run, np.diff(run_starts, append=len(table)))
    is_sorted = np.all(session_of_run[1:] >= session_of_run[:-1])
    order = slice(None) if is_sorted else np.argsort(session, kind="stable")
    test = None
    if "split" in table:
        split_codes = {"train": 0, "test": 1}
        test = table.codes("split", lambda label: split_codes.get(label.lower()), "is not train or test") == 1
    ids = {"subject": subjects, "session": sessions}
    return Rows(
        table, ids, [names[index] for index in session_order], session, order, test, first_of_runs(session[order])
    )


def _find_continuous_rows(rows: Rows, column: ExtraColumn) -> Bool[np.ndarray, " row"]:
    """In session order, the rows into which the clock, or else the trial counter, runs on from the row before."""
    table = rows.table
    if "time" in table:
        intervals = np.diff(table.numbers("time", False)[rows.order], prepend=np.nan)
        return (intervals >= 0) & (intervals <= _MAX_CONTINUOUS_SECONDS)
    # Trials are often counted over all of a subject's days.
    is_only_day_label = "session" not in table and re.search("day|date", column.name)
    return np.zeros(len(table), bool) if is_only_day_label else _find_counted_rows(table, rows.order)


def _find_counted_rows(table: Table, order: Int[np.ndarray, " row"] | slice) -> Bool[np.ndarray, " row"]:
    """In `order`, the rows whose trial number is one above that of the row before."""
    trial_numbers = table.get_raw_column("trial") if "trial" in table else None
    if not isinstance(trial_numbers, np.ndarray):
        return np.zeros(len(table), bool)
    return np.diff(trial_numbers[order].astype(float), prepend=np.nan) == 1


def _split_sessions_by_column(rows: Rows, column: ExtraColumn) -> Rows:
    """Make a day or a second session column part of the session label, in each subject whose sessions it divides."""
    labels = as_text(pd.Series(rows.table.get_raw_column(column.name)))
    label_codes = labels.codes[rows.order]
    run_counts = rows.sum_by_subject(column.changes | rows.segment_starts)
    is_divided = rows.sum_by_subject(column.changes & ~_find_continuous_rows(rows, column)) > 0
    is_divided &= rows.sum_by_subject(np.asarray(labels == "")[rows.order]) == 0
    is_divided &= rows.count_rows_by_subject() >= _MIN_ROWS_PER_SESSION * run_counts
    if not is_divided.any():
        return rows
    if not is_divided.all():
        first_codes = label_codes[rows.segment_starts][rows.segment[rows.order]]
        label_codes = np.where(rows.repeat_by_subject(is_divided), label_codes, first_codes)
    old_sessions = rows.ids["session"]
    pair_codes, pairs = pd.factorize(pair_keys(rows.restore_input_order(label_codes), old_sessions.codes))
    label_codes, session_codes = np.divmod(pairs, 1 << 32)
    new_labels = np.asarray(labels.categories[label_codes], object)
    if len(np.unique(session_codes)) > 1 or "" in new_labels:
        new_labels = new_labels + ":" + np.asarray(old_sessions.categories[session_codes], object)
    merged_codes, merged_labels = pd.factorize(new_labels)
    sessions = create_labels(merged_codes[pair_codes], merged_labels)
    split_rows = _build_rows(rows.table, rows.ids["subject"], sessions)
    rows.table.notes[f"sessions added by the column {column.header!r}"] = len(split_rows.names) - len(rows.names)
    return split_rows


def _check_stimulus_aliases(rows: Rows) -> None:
    """Refuse a column that was taken for subjects or sessions, but changes like a stimulus within a run of trials."""
    table = rows.table
    for name in ("subject", "session"):
        header = table.headers.get(name)
        if header not in _STIMULUS_LIKE_ALIASES or name in table.layout.declared:
            continue
        changes = first_of_runs(rows.ids[name].codes)[1:]
        if changes.sum() < _MIN_ROWS_PER_SUBJECT or _MIN_ROWS_PER_SESSION * changes.sum() < len(table):
            continue
        if _find_counted_rows(table, slice(None))[1:][changes].mean() > _MIN_COUNTED_SHARE:
            raise InputError(
                f"{table.name}: the column {header!r} is ambiguous: it changes every few rows while the trial numbers "
                f"run on. Pass {format_column_options(header, [name])}, or --ignore-columns {header} if it does not"
            )


def _check_subject_columns(rows: Rows) -> None:
    """Refuse a column that is named like a subject's, and that divides what was read as one subject."""
    table = rows.table
    if "subject" in table.layout.declared:
        return
    roles = [ColumnRole.SUBJECT] if "subject" in table else [ColumnRole.SUBJECT, ColumnRole.IDENTIFIER]
    for column in iterate_extra_columns(rows, roles, rows.find_subject_starts()):
        if len(table) >= _MIN_ROWS_PER_SUBJECT * len(pd.unique(column.values)):
            refuse_ambiguous_column(table, column, "its name suggests subjects", ["subject"])


def _check_reused_sessions(rows: Rows) -> None:
    """Refuse a column that alone distinguishes separate runs of rows with one session label."""
    run_starts = first_of_runs(rows.session)
    run_count = np.count_nonzero(run_starts)
    if run_count == len(rows.names) or len(run_starts) < _MIN_ROWS_PER_SUBJECT * run_count:
        return
    resumes = run_starts[rows.order] & ~rows.segment_starts
    for column in iterate_extra_columns(rows, [ColumnRole.UNKNOWN, ColumnRole.IDENTIFIER, ColumnRole.SUBJECT]):
        if np.array_equal(column.changes, resumes):
            refuse_ambiguous_column(rows.table, column, "session labels repeat for each of its values", ["subject"])


def group_rows(table: Table) -> Rows:
    """Read the subject, session and split columns, and any others that mark sessions."""
    _check_summary_rows(table)
    rows = _build_rows(table, _read_ids(table, "subject"), _read_ids(table, "session"))
    _check_letter_case(rows)
    _check_stimulus_aliases(rows)
    _check_subject_columns(rows)
    for role in (ColumnRole.DATE, ColumnRole.SESSION):
        for name in [column.name for column in iterate_extra_columns(rows, [role])]:
            # An earlier column may have made the same split.
            for column in iterate_extra_columns(rows, [role], names=[name]):
                rows = _split_sessions_by_column(rows, column)
    _check_reused_sessions(rows)
    check_reversed_rows(rows)
    if EPOCH_COLUMN in table:
        rows = rows.split_segments(find_label_changes(table.get_raw_column(EPOCH_COLUMN)[rows.order]))
    return rows
