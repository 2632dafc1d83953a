"""Read response times, and refuse those in another unit, codes for no response, and times cut off by a deadline."""

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from dynairl.data.trials import IGNORED, Trials
from dynairl.errors import InputError

Seconds = Float[np.ndarray, " row"]
Mask = Bool[np.ndarray, " row"]
_PLAUSIBLE_MEDIAN_SECONDS = (0.02, 30.0)
_MIN_TRIALS_TO_CHECK_UNIT = 5
_NO_RESPONSE_ADVICE = "if it marks a trial with no response, leave that trial's choice empty"
_NO_RESPONSE_CODES = (99, 9999, 99999)
# A cut-off shows in the slowest responses: at most this many, and at least the second number.
_MAX_TAIL_COUNT = 100
_MIN_TAIL_COUNT = 10
_MIN_CUT_OFF_NATS = 8.0
_MIN_TIMEOUT_COUNT = 5


def _check_unit(data: Trials, seconds: Seconds, has_response: Mask) -> None:
    """Refuse times that are not in seconds: in the whole table, or in any session with enough of them to tell."""
    rows = data.rows
    shortest, longest = _PLAUSIBLE_MEDIAN_SECONDS
    sessions = pd.Series(seconds[has_response]).groupby(rows.session[has_response]).agg(["median", "size"])
    medians = {"": np.median(seconds[has_response])} if has_response.any() else {}
    for session in sessions.index[sessions["size"] >= _MIN_TRIALS_TO_CHECK_UNIT]:
        medians[f" in session {'/'.join(rows.names[session])!r}"] = sessions["median"][session]
    for scope, median in medians.items():
        if not shortest <= median <= longest:
            hint = ", so it looks like milliseconds: divide it by 1000" if median > longest else ""
            raise InputError(f"{rows.table.name}: rt must be in seconds, but its median{scope} is {median:g}{hint}")


def _check_timeouts(data: Trials, seconds: Seconds, has_response: Mask) -> None:
    """Refuse responses that share the longest time far more often than rounding explains."""
    counts = np.unique(seconds[has_response], return_counts=True)[1]
    if len(counts) > _MIN_TAIL_COUNT and counts[-1] >= max(_MIN_TIMEOUT_COUNT, 3 * counts[-_MIN_TAIL_COUNT:-1].max()):
        longest = seconds[has_response].max()
        cause = f"is the time of {counts[-1]:,} trials, and none is longer: {_NO_RESPONSE_ADVICE}, and pass --deadline"
        data.rows.table.refuse(has_response & (seconds == longest), "rt", cause)


def _compute_cut_off_evidence(seconds: Float[np.ndarray, " response"], missing_count: int) -> float:
    """The log-likelihood ratio, under an exponential tail, of the missing responses being the slowest ones.

    The gap below the i-th slowest of all responses is then exponential with a rate proportional to i.
    """
    tail_count = min(_MAX_TAIL_COUNT, len(seconds) // 4)
    if tail_count < _MIN_TAIL_COUNT or not missing_count:
        return 0.0
    gaps = np.diff(np.sort(seconds)[-tail_count - 1 :])[::-1] + 1e-12
    ranks = np.arange(1, tail_count + 1)
    censored_ranks = ranks + missing_count
    return np.log(censored_ranks / ranks).sum() - tail_count * np.log((censored_ranks @ gaps) / (ranks @ gaps))


def _check_cut_off(data: Trials, seconds: Seconds, has_response: Mask) -> None:
    """Refuse empty choices where the other times stop abruptly, since leaving them out would bias the boundary."""
    if has_response.all():
        return
    subject = data.rows.subject_of_session[data.rows.session]
    subject_rows = np.split(np.argsort(subject, kind="stable"), np.cumsum(np.bincount(subject))[:-1])
    for rows in (np.arange(len(subject)), *subject_rows):
        response_seconds = seconds[rows][has_response[rows]]
        missing_count = len(rows) - len(response_seconds)
        if _compute_cut_off_evidence(response_seconds, missing_count) > _MIN_CUT_OFF_NATS:
            raise InputError(
                f"{data.rows.table.name}: {missing_count:,} trials have no choice, and the response times stop "
                f"abruptly at {response_seconds.max():g} s. Pass --deadline SECONDS if those trials were too slow, or "
                "remove their rows if they were not"
            )


def read_response_times(data: Trials, deadline: float | None) -> Seconds:
    """Each trial's time in seconds. One with no choice has the `deadline`, or a placeholder if there is none."""
    table = data.rows.table
    has_response = data.values["choice"] != IGNORED
    seconds = np.where(has_response, table.numbers("rt", has_response), deadline or 1.0)
    cause = f"is not above 0: {_NO_RESPONSE_ADVICE}; if its sign gives the side, put that in the choice column"
    table.refuse(seconds <= 0, "rt", cause)
    _check_unit(data, seconds, has_response)
    table.refuse(has_response & np.isin(seconds, _NO_RESPONSE_CODES), "rt", f"looks like a code: {_NO_RESPONSE_ADVICE}")
    _check_timeouts(data, seconds, has_response)
    if deadline is None:
        _check_cut_off(data, seconds, has_response)
    else:
        table.refuse(seconds > deadline, "rt", f"is later than --deadline {deadline:g}: {_NO_RESPONSE_ADVICE}")
    return seconds
