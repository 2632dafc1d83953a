"""The options of each command and model. A name is that of the Python argument, with dashes."""

from argparse import BooleanOptionalAction
from typing import Any, NamedTuple

from dynairl.cli import values

Options = dict[str, dict[str, Any]]


def _option(kind: Any, metavar: str, text: str, **more: Any) -> dict[str, Any]:
    return {"type": kind, "metavar": metavar, "help": text, **more}


def _switch(text: str) -> dict[str, Any]:
    return {"action": BooleanOptionalAction, "help": text}


def _one_of(text: str, *choices: str) -> dict[str, Any]:
    return {"choices": choices, "help": text}


OUTPUT: Options = {
    "out": _option(str, "PATH", "where to write"),
    "overwrite": {"action": "store_true", "help": "replace what another command left there"},
    "config": _option(str, "FILE.toml", "read options from a file; the command line wins"),
}
SEED: Options = {"seed": _option(values.count, "N", "random seed (default 0)")}
TEST: Options = {"test": _option(values.number, "F", "hold out and score the last fraction of each unit (default 0)")}
READING: Options = {
    "column": _option(values.renaming, "NAME=HEADER", "use the file's column HEADER as NAME", action="append"),
    "ignore_columns": _option(
        values.names, "COLUMN,…", "these columns mark no subject, session or set of stimuli", action="extend"
    ),
    "files": _one_of("what several files are (default sessions)", "sessions", "subjects"),
}
RUNNING: Options = {
    "restarts": _option(values.count, "N", "random starts for each setting"),
    "device": _one_of("auto uses GPUs for work large enough to gain (default)", "auto", "cpu", "gpu"),
    "scheduler": _option(str, "ADDRESS", "run on this Dask cluster"),
    "progress": _switch("show a progress bar (default: in a terminal)"),
}
FITTING: Options = {
    "per": _one_of("what gets its own parameters (default subject)", "subject", "session", "all"),
    **RUNNING,
    "seed": _option(values.counts, "N,…", "random seed (default 0); each of a list adds its own restarts"),
    **TEST,
    "validation": _option(
        values.number, "F", "the last fraction of the training steps, which chooses a setting (default 0.2)"
    ),
    "folds": _option(values.count, "N", "choose a setting by blocked folds instead"),
    "shard": _option(values.shard, "I/N", "run one task of a job array; the same command without it merges them"),
}
SIZES: Options = {
    "steps": _option(values.count, "N", "steps, trials or bins in each session"),
    "sessions": _option(values.count, "N", "sessions of each subject (default 1)"),
    "set": _option(values.assignment, "NAME=VALUE", "a true parameter, or a setting of the task", action="append"),
    **SEED,
}
ESTIMATION: Options = {
    "fix": _option(
        values.assignment, "NAME=VALUE", "hold a parameter; holding all of them just scores", action="append"
    ),
    "optimizer": _option(str, "NAME", "an optax optimiser, such as adam or lbfgs, in place of the default"),
    "learning_rate": _option(values.numbers, "X,…", "that optimiser's learning rate"),
    "intervals": _switch("compute 95%% intervals (default: yes)"),
}

MAZE: Options = {
    "maze": _option(str, "MAZE", "labyrinth, grid:5x5, or a table of from,to or of location,action,next_location"),
    "walls": _option(values.walls, "6,7,12-13", "a grid's closed cells, and walls between two cells"),
    "coordinates": _option(str, "FILE", "a table of location,x,y, to draw the maze and place positions in it"),
}
_PATHS: Options = {
    "step": _option(values.number, "SECONDS", "take a step every so many seconds, not at every visit"),
    "skip": _option(values.number, "SECONDS", "drop the start of each subject's recording"),
    "frame_rate": _option(values.number, "HZ", "frames a second, where a file counts frames rather than seconds"),
    "body_part": _option(str, "NAME", "the tracked part to follow; ANIMAL/NAME if there are several animals"),
    "confidence": _option(values.number, "X", "positions below this confidence count as lost (default 0.6)"),
    "max_gap": _option(values.count, "FRAMES", "hold a location across this many lost frames (default 15)"),
    "arena": _option(values.box, "LEFT,TOP,RIGHT,BOTTOM", "the maze's outer box in pixels"),
    "pixels": _option(values.pixels, "PX,PY=X,Y;…", "instead, two or more image points and their maze coordinates"),
}
_IRL: Options = {
    **MAZE,
    "states": _option(values.counts, "K,…", "internal states, at most 64 (default 3)"),
    "sigma": _option(values.numbers, "X,…", "scale of the smoothness prior; larger smooths less (default 2)"),
    "kappa": _option(values.numbers, "X,…", "strength of the sticky prior (default 10)"),
    "gamma": _option(values.numbers, "X,…", "discount, between 0 and 1 (default 0.8)"),
    "stay": _switch("whether staying put is an action (default: if the data are clocked or repeat a location)"),
    "habits": _switch(
        "add heading and stay habits, shared by all states (default: yes, unless there are features, an optimiser or "
        "a fixed reward); --no-habits is the paper's model"
    ),
    "habit_scale": _option(values.numbers, "X,…", "prior SD of each place's own habits (default 0.5)"),
    "switching": _option(values.names, "location|COLUMN,…", "let transitions depend on the location, or on columns"),
    "switching_scale": _option(values.numbers, "X,…", "prior SD of the log-odds that those add (default 1)"),
    "features": _option(str, "FILE", "a table of location and features, in which rewards are linear"),
    "fit_gamma": _switch("estimate the discount; needs --features"),
    **ESTIMATION,
}
_TRIALS: Options = {
    "choices": _option(values.coding, "left=0,right=1,none=2", "each arm's label, and that of an ignored trial")
}
_EVENTS: Options = {
    "trials": _option(str, "FILE", "a trial table with outcome_time, whose outcomes replace those among the events"),
    "response_window": _option(
        values.number, "SECONDS", "without omissions, an unrewarded first lick this soon after a cue is one (default 2)"
    ),
}
_SERIES: Options = {
    "outputs": _option(values.names, "COLUMN,…", "the columns to explain (default: those named spikes…)"),
    "inputs": _option(values.names, "COLUMN,…", "the columns that may drive them (default: those named stimulus…)"),
}
_LEARNER: Options = {
    "separate_rates": _switch("learn at different rates after a reward and an omission"),
    "forget_unchosen": _switch("let only the unchosen arms decay"),
    "free": _option(values.names, "NAME,…", "fit parameters that are held by default, such as q0"),
    "bounds": _option(values.bounds, "NAME=LOW:HIGH", "other bounds for a parameter", action="append"),
    "method": _one_of("with noise: maximise the marginal likelihood (default), or run EM", "gradient", "em"),
    **ESTIMATION,
    "minibatch": _option(values.count, "N", "sessions in each step of that optimiser"),
}
_NOISY: Options = {"noisy": _switch("add latent noise to the values, and infer them by filtering")}
_BY_TRIAL: Options = {
    "ignored": _one_of("a trial with no choice changes nothing (default), or forgets and adds noise", "skip", "decay"),
    "carry_over": _switch("keep the values from one session to the next"),
}
_CHOICES: Options = {
    **_BY_TRIAL,
    "choice_kernel": _switch("add a running mean of past choices"),
    "lapses": _switch("let a fitted fraction of choices be random"),
    "arms": _option(values.names, "NAME,…", "the arms to simulate (default left,right)"),
    **_LEARNER,
}
_BINNED: Options = {
    "bin": _option(values.number, "SECONDS", "the width of a bin (default 0.025)"),
    "refractory": _option(
        values.number,
        "SECONDS",
        "no lick can follow another this soon (default 0.05, or 0 in wider bins; poisson-rl 0)",
    ),
    "cue_window": _option(values.number, "SECONDS", "length of the filter of the cue (default 2; poisson-rl 0)"),
    "history": _option(values.number, "SECONDS", "length of the filter of the time since the last lick (default 0)"),
    "bases": _option(values.count, "N", "raised cosines in each filter (default 6)"),
    **_NOISY,
    **_LEARNER,
}
_POISSON: Options = {
    "link": _one_of("from beta Q + bias to a rate (default exp)", "exp", "softplus", "identity"),
    **_BINNED,
}
_DIFFUSION: Options = {
    "outliers": _option(values.number, "P", "the fraction of guesses (default 0.05)"),
    "deadline": _option(values.number, "SECONDS", "an empty choice is a response later than this, and is scored so"),
    **_BY_TRIAL,
    **_NOISY,
    **_LEARNER,
}
_BIN: Options = {"bin": _option(values.number, "SECONDS", "the width of a bin (default: from the time column)")}
_GLM: Options = {
    **_BIN,
    "stimulus_window": _option(values.number, "SECONDS", "length of each input's filter (default 20 bins)"),
    "history": _option(values.number, "SECONDS", "length of the history filter (default 20 bins; 0 for none)"),
    "bases": _option(values.counts, "N,…", "raised cosines in each filter (default 8)"),
    "regressors": _option(
        values.names, "COLUMN,…", "columns that act without a filter, such as another model's latents"
    ),
    "ridge": _option(values.numbers, "X,…", "strength of the penalty on squared weights (default 0)"),
    **{name: ESTIMATION[name] for name in ("fix", "intervals")},
}
_LDS: Options = {
    **_BIN,
    "dimensions": _option(values.counts, "N,…", "size of the hidden state (default 2)"),
    "observations": _one_of("the outputs' distribution (default gaussian)", "gaussian", "poisson", "bernoulli"),
    "horizon": _option(values.count, "N", "steps of past and of future in the Hankel matrix (default 10)"),
    "start": _one_of("where the first restart begins (default spectral)", "spectral", "random"),
    "fix": ESTIMATION["fix"],
}
POOLING: Options = {
    "pool": _switch("shrink the units toward each other, by empirical Bayes"),
    "sweep": _option(
        values.names, "SWITCH,…", "try each of these both ways: separate-rates, forget-unchosen, choice-kernel, lapses"
    ),
}
RECOVERY: Options = {
    "like": _option(str, "DIR", "take the model, parameters and lengths from this saved fit"),
    "runs": _option(values.count, "N", "data sets to simulate (default 20)"),
    "rivals": _switch("also make a confusion matrix among neighbouring models (default: yes)"),
}
COHORT: Options = {
    "prefers": _option(str, "LOCATION", "irl: name the state that prefers this location, and test that"),
    "groups": _option(str, "FILE", "Q models: a table of subject,group to test differences between"),
}


class ModelOptions(NamedTuple):
    about: str
    example: str
    model: Options
    reading: Options


MODELS = {
    "irl": ModelOptions(
        "switching inverse RL: hidden states, each with a reward map",
        "mice.csv --maze labyrinth --states 3",
        _IRL,
        _PATHS,
    ),
    "q": ModelOptions("Q-learning with forgetting, from choices", "trials.csv", _CHOICES, _TRIALS),
    "q-ssm": ModelOptions("Q-learning with latent noise, as a state-space model", "trials.csv", _CHOICES, _TRIALS),
    "lick": ModelOptions(
        "time-resolved Q-learning from licks at one spout or two", "events.csv --bin 0.025", _BINNED, _EVENTS
    ),
    "poisson-rl": ModelOptions("licks as a point process driven by Q", "events.csv --history 0.5", _POISSON, _EVENTS),
    "rl-ddm": ModelOptions(
        "a drift diffusion with learned drift, from choices and times",
        "trials.csv --outliers 0.05",
        _DIFFUSION,
        _TRIALS,
    ),
    "glm": ModelOptions("a Poisson GLM with stimulus and history filters", "spikes.csv --bin 0.001", _GLM, _SERIES),
    "lds": ModelOptions(
        "a linear dynamical system, by Ho–Kalman and EM",
        "spikes.csv --dimensions 4 --observations poisson",
        _LDS,
        _SERIES,
    ),
}
