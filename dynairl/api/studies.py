"""Questions that take more than one fit: comparisons and cohorts."""

import os
from collections.abc import Mapping
from typing import Any

import pandas as pd

from dynairl.analysis.comparison import compare_results
from dynairl.analysis.pooling import group_differences as differences
from dynairl.analysis.states import Cohort, analyse_states
from dynairl.api import catalog
from dynairl.api.fitting import Folder, opened
from dynairl.api.output_directory import claim_study_directory
from dynairl.api.results import Fit
from dynairl.data.layout import Layout
from dynairl.data.sources import Source, read_table
from dynairl.errors import InputError

_GROUPS = Layout((("subject", "group"),), frozenset({"group"}))


def compare(*fits: Fit | Folder, **named: Fit | Folder) -> pd.DataFrame:
    """Rank fits of the same data by held-out score, with paired errors, AIC and BIC, and the baselines."""
    labelled: dict[str, Fit | Folder] = {}
    unnamed = [(each.model.name if isinstance(each, Fit) else os.fspath(each), each) for each in fits]
    for label, each in [*unnamed, *named.items()]:
        labelled[f"{label} ({len(labelled) + 1})" if label in labelled else label] = each
    return compare_results({label: opened(each).findings.complete for label, each in labelled.items()})


def cohort(source: Fit | Folder, prefers: object = None, out: Folder | None = None, overwrite: bool = False) -> Cohort:
    """Match the states of an `irl` fit across animals, and cluster the animals by their occupancy.

    `prefers` names the state that most prefers that location, and tests the preference against its symmetric ones.
    """
    fitted = opened(source)
    findings = fitted.findings
    if findings.result.model.name != "irl" or len(findings.views) < 2:
        raise InputError("matching states needs an irl fit of at least two subjects or sessions")
    with claim_study_directory(out, ("states", "occupancy"), overwrite, fitted.input_paths) as write_study:
        study = analyse_states(findings.views, findings.result.key_names, prefers)
        write_study({"states": study.states, "occupancy": study.occupancy}, lambda: catalog.pages().cohort_page(study))
    return study


def group_differences(
    source: Fit | Folder, groups: Mapping[Any, Any] | Source, out: Folder | None = None, overwrite: bool = False
) -> pd.DataFrame:
    """Test each parameter of a Q model between groups: a mapping from subjects, or a table of `subject,group`."""
    fitted = opened(source)
    input_paths = fitted.input_paths
    if not isinstance(groups, Mapping):
        table = read_table(groups, _GROUPS)
        table.refuse(pd.Index(table.labels("subject")).duplicated(), "subject", "is listed twice")
        table.refuse(table.labels("group") == "", "group", "is empty")
        groups = dict(zip(table.labels("subject"), table.labels("group"), strict=True))
        input_paths += table.paths
    with claim_study_directory(out, ("groups",), overwrite, input_paths) as write_study:
        tests = differences(fitted.findings.result, groups)
        write_study({"groups": tests}, lambda: catalog.pages().groups_page(tests))
    return tests
