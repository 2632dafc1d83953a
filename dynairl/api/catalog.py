"""The models by name. Each is imported only when it is needed."""

from importlib import import_module
from typing import Any, NamedTuple

from dynairl.errors import check_choice


class Family(NamedTuple):
    """The public names of a model's class and of its reader, and the module of its figures."""

    model: str
    reader: str
    figures: str


FAMILIES = {
    "irl": Family("SwitchingIRL", "read_paths", "irl"),
    "q": Family("QLearning", "read_trials", "choice"),
    "q-ssm": Family("QStateSpace", "read_trials", "choice"),
    "lick": Family("LickModel", "read_events", "lick"),
    "poisson-rl": Family("PoissonRL", "read_events", "lick"),
    "rl-ddm": Family("RLDDM", "read_trials", "diffusion"),
    "glm": Family("PoissonGLM", "read_series", "glm"),
    "lds": Family("LDS", "read_series", "lds"),
}


def model_class(name: str) -> Any:
    check_choice("the model", name, FAMILIES)
    return getattr(import_module("dynairl"), FAMILIES[name].model)


def figures(name: str) -> Any:
    return import_module(f"dynairl.report.{FAMILIES[name].figures}_figures")


def read_for(model: Any, sources: Any, **options: Any) -> Any:
    """Read data with the reader that suits a model."""
    reader = getattr(import_module("dynairl"), FAMILIES[model.name].reader)
    return reader(sources, model.acting_maze, **options) if model.name == "irl" else reader(sources, **options)


def read_simulated(model: Any, table: Any) -> Any:
    """Read what a model's own simulator gave."""
    if FAMILIES[model.name].figures == "choice":
        return read_for(model, table, choices={arm: arm for arm in model.arms})
    if FAMILIES[model.name].reader == "read_series":
        return read_for(model, table, inputs=model.inputs, outputs=getattr(model, "outputs", None))
    return read_for(model, table)


def pages() -> Any:
    return import_module("dynairl.report.study_pages")
