"""Simulate a table that `fit` reads."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from dynairl.data import limits
from dynairl.errors import check_count
from dynairl.fitting.protocol import Model


def simulate(
    model: Model,
    steps: int | None = None,
    *,
    sessions: int = 1,
    subjects: int = 1,
    parameters: Mapping[str, Any] | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Simulate `steps` steps, trials or bins in each session of each subject.

    `parameters` replaces the model's defaults by name; a simulator's task is set there too. Columns that start
    with `true_` hold the hidden truth, and no reader looks at them.
    """
    steps = model.usual_steps if steps is None else steps
    for name, count in ("steps", steps), ("sessions", sessions), ("subjects", subjects):
        check_count(name, count, 1, limits.ROWS)
    check_count("seed", seed, 0, 2**63 - 1)
    limits.check_rows(steps * sessions * subjects, "this simulation")
    rng = np.random.default_rng(seed)
    call_count = subjects if model.links_sessions else 1
    lengths = [steps] * (sessions * subjects // call_count)
    tables = [pd.DataFrame(model.simulate(parameters or {}, lengths, rng)) for _ in range(call_count)]
    tables = [table.assign(session=table["session"] + index * sessions) for index, table in enumerate(tables)]
    table = pd.concat(tables, ignore_index=True)
    subject, session = np.divmod(table.pop("session").to_numpy(), sessions)
    return pd.concat([pd.DataFrame({"subject": subject, "session": session}), table], axis=1)
