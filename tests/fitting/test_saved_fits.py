"""Fits saved by a released version keep their tables and their scores."""

import numpy as np
import pandas as pd
import pytest

from dynairl.api import catalog
from tests.frozen_fits import FROZEN_DIRECTORY, VARIANT_NAMES, load_frozen_fit


@pytest.mark.parametrize("name", VARIANT_NAMES)
def test_version_1_fit_keeps_its_summary_and_scores(name, tmp_path):
    loaded = load_frozen_fit(name)
    expected = pd.read_csv(FROZEN_DIRECTORY / f"{name}.v1.summary.csv", dtype={"subject": str})
    pd.testing.assert_frame_equal(loaded.summary[expected.columns], expected, check_dtype=False)

    data = catalog.read_for(loaded.model, FROZEN_DIRECTORY / f"{name}.csv.gz")
    scores = loaded.score(data, test=0.25)
    for column in ("log_likelihood", "test_log_likelihood"):
        np.testing.assert_allclose(scores[column], expected[column], atol=1e-4)

    loaded.save(tmp_path)
    assert len(pd.read_csv(tmp_path / "summary.csv")) == len(expected)
    assert len(loaded.simulate(steps=20)) == 20
